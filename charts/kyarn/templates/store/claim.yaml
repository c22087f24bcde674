{{- with .Values.store }}
{{- if and .enabled (not .s3.url) (not .volume.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "kyarn.metadata" (list $ "store") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- if kindIs "string" .volume.storageClassName }}
  storageClassName: {{ quote .volume.storageClassName }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .volume.size }}
{{- end }}
{{- end }}
