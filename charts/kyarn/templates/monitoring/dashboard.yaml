{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kyarn.monitoringMetadata" (list $ "kyarn-dashboard" .Values.monitoring.dashboard.labels) | nindent 2 }}
data:
  kyarn.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
