{{- if .Values.store.enabled }}
{{- $self := list $ "store" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "kyarn.selector" $self | nindent 4 }}
  ports:
    - {name: https, port: 8443, targetPort: https}
{{- end }}
