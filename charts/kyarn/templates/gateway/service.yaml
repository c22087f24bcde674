{{- if .Values.gateway.enabled }}
{{- $self := list $ "gateway" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "kyarn.selector" $self | nindent 4 }}
  ports:
    - {name: hadoop, port: 8032, targetPort: hadoop}
    - {name: http, port: 8088, targetPort: http}
{{- end }}
