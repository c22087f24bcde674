{{- define "kyarn.store.cluster" -}}
# Distinguishes this cluster's namespaces from another cluster's, and a deleted namespace from one that is no longer
# served.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
{{- end -}}

{{- define "kyarn.store.tenant" -}}
# Finds the logs whose Application has been deleted.
- apiGroups: [kyarn.dev]
  resources: [applications]
  verbs: [list]
{{- end -}}

{{- if .Values.store.enabled }}
{{- $self := list $ "store" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
  {{- with .Values.store.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
{{ include "kyarn.rbac" (dict "self" $self "cluster" (include "kyarn.store.cluster" $) "tenant" (include "kyarn.store.tenant" $)) }}
{{- end }}
