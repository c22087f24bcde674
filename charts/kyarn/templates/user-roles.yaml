{{- $labels := include "kyarn.labels" (list $ "users") -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kyarn-view
  labels:
    {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [kyarn.dev]
    resources: [applications, appattempts, slotpools, readtokens]
    verbs: [get, list, watch]
---
# Kubernetes aggregates the rules of `view` into `edit`, and those of `edit` into `admin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kyarn-edit
  labels:
    {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [kyarn.dev]
    resources: [applications, slotpools]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [kyarn.dev]
    resources: [slotpools/scale]
    verbs: [get, update, patch]
  - apiGroups: [kyarn.dev]
    resources: [writetokens]
    verbs: [get]
---
# Queues are cluster-scoped, so a Role cannot grant access to them. Every user who submits needs to read them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kyarn-queue-reader
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [kyarn.dev]
    resources: [queues]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kyarn-queue-reader
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kyarn-queue-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# Clients connect to the operator and the store through the API server's proxy. Both also require a token for the
# client's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kyarn-proxy
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:kyarn:https", "https:kyarn-store:https"]
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kyarn-proxy
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kyarn-proxy}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
