{{- if .Values.monitoring.serviceMonitor.enabled }}
# The Service kyarn selects only the leader. This one selects every pod that has a metrics port.
apiVersion: v1
kind: Service
metadata:
  {{- include "kyarn.monitoringMetadata" (list $ "kyarn-metrics" dict) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: kyarn
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kyarn.monitoringMetadata" (list $ "kyarn" .Values.monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kyarn.selector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.serviceMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: kyarn}
        - {action: replace, targetLabel: component, sourceLabels: [__meta_kubernetes_pod_container_name]}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
