{{- $self := list $ "operator" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "kyarn.selector" $self | nindent 4 }}
    kyarn.dev/leader: "true"
  ports:
    - {name: https, port: 8443, targetPort: https}
    - {name: sidecars, port: 8031, targetPort: sidecars}
    - {name: hadoop, port: 8030, targetPort: hadoop}
    - {name: health, port: 8080, targetPort: metrics}
