{{- if .Values.monitoring.alerts.enabled }}
{{- $groups := list -}}
{{- range (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
{{- if or (ne .name "kyarn-store") $.Values.store.enabled }}{{ $groups = append $groups . }}{{ end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kyarn.monitoringMetadata" (list $ "kyarn" .Values.monitoring.alerts.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
