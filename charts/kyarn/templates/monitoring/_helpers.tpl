{{/* Takes (list $ NAME LABELS). */}}
{{- define "kyarn.monitoringMetadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- merge (include "kyarn.labels" (list (first .) "metrics") | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end -}}
