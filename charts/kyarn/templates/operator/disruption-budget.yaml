{{- /* A budget for a single replica would only block node drains. */ -}}
{{- if gt (int .Values.operator.replicas) 1 }}
{{- $self := list $ "operator" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kyarn.selector" $self | nindent 6 }}
{{- end }}
