{{- define "kyarn.operator.cluster" -}}
- apiGroups: [kyarn.dev]
  resources: [queues]
  verbs: [get, list, watch]
- apiGroups: [kyarn.dev]
  resources: [queues/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
{{- if include "kyarn.trees.enabled" $ }}
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [list, create, delete]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies]
  resourceNames: [kyarn-trees]
  verbs: [get]
{{- end }}
{{- end -}}

{{- define "kyarn.operator.tenant" -}}
- apiGroups: [kyarn.dev]
  resources: [applications]
  verbs: [get, list, watch, delete]
- apiGroups: [kyarn.dev]
  resources: [applications/status, slotpools/status]
  verbs: [patch]
- apiGroups: [kyarn.dev]
  resources: [appattempts]
  verbs: [get, list, create, patch, delete]
- apiGroups: [kyarn.dev]
  resources: [slotpools]
  verbs: [get, list, watch]
- apiGroups: [kyarn.dev]
  resources: [readtokens, writetokens]
  verbs: [create, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [limitranges, resourcequotas]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  # `list`, because only Events report why a pod's volume cannot be mounted.
  verbs: [create, list]
{{- end -}}

{{- $self := list $ "operator" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
---
{{ include "kyarn.rbac" (dict "self" $self "cluster" (include "kyarn.operator.cluster" $) "tenant" (include "kyarn.operator.tenant" $)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
rules:
  # RBAC cannot limit `create` by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kyarn-keys, kyarn-store-keys, kyarn-cache-keys, kyarn-trees-keys]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kyarn]
    verbs: [get, patch]
  # The leader labels its own pod for the Service.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  # The operator sends reducers the address of each node's cache.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- if include "kyarn.trees.enabled" $ }}
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [kyarn-trees]
    verbs: [create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kyarn}
subjects:
  {{- include "kyarn.subjects" $self | nindent 2 }}
