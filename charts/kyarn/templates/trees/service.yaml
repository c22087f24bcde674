{{- if include "kyarn.trees.enabled" $ }}
{{- $self := list $ "trees" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  # Each sidecar uses the tree cache on its own node.
  internalTrafficPolicy: Local
  selector:
    {{- include "kyarn.selector" $self | nindent 4 }}
  ports:
    - {name: https, port: 8443, targetPort: https}
{{- end }}
