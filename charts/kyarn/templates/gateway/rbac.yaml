{{- if .Values.gateway.enabled }}
{{- $self := list $ "gateway" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
rules:
  - apiGroups: [kyarn.dev]
    resources: [applications]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kyarn.dev]
    resources: [appattempts]
    verbs: [list, watch]
  - apiGroups: [kyarn.dev]
    resources: [readtokens, writetokens]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kyarn-runtimes]
    verbs: [get]
  # Each application's launch context. RBAC cannot limit `create` by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kyarn-gateway, kyarn-gateway-conf]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kyarn-gateway}
subjects:
  {{- include "kyarn.subjects" $self | nindent 2 }}
{{- end }}
