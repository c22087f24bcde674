{{- if .Values.store.enabled }}
{{- $self := list $ "store" -}}
{{- $store := .Values.store -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  # One process tracks every namespace's usage, and the volume allows one writer.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "kyarn.selector" $self | nindent 6 }}
  template:
    metadata:
      {{- include "kyarn.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "kyarn.podSpec" $self | nindent 6 }}
      serviceAccountName: kyarn-store
      containers:
        - command: [python, -m, kyarn.store]
          {{- include "kyarn.container" $self | nindent 10 }}
          {{- include "kyarn.probes" (dict "port" "https" "scheme" "HTTPS" "ready" "/healthz") | nindent 10 }}
          env:
            - name: KYARN_STORE_URL
              value: {{ $store.s3.url | default "file:///var/lib/kyarn" | quote }}
            - name: KYARN_STORE_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            - name: KYARN_STORE_QUOTA_BYTES
              value: {{ include "kyarn.bytes" $store.namespaceQuota | quote }}
            - name: KYARN_STORE_RETENTION_SECONDS
              value: {{ int64 $store.retentionSeconds | quote }}
            {{- with .Values.namespaces }}
            - {name: KYARN_NAMESPACES, value: {{ join " " . | quote }}}
            {{- end }}
            {{- with $store.s3.endpoint }}
            - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
            {{- end }}
            {{- with $store.s3.region }}
            - {name: AWS_REGION, value: {{ quote . }}}
            - {name: AWS_DEFAULT_REGION, value: {{ quote . }}}
            {{- end }}
            {{- with $store.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $store.s3.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          volumeMounts:
            - {name: keys, mountPath: /etc/kyarn/keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not $store.s3.url }}
            - {name: data, mountPath: /var/lib/kyarn}
            {{- end }}
      volumes:
        # The operator creates this Secret when it first starts.
        - name: keys
          secret: {secretName: kyarn-store-keys}
        - name: tmp
          emptyDir: {}
        {{- if not $store.s3.url }}
        - name: data
          persistentVolumeClaim: {claimName: {{ $store.volume.existingClaim | default "kyarn-store" | quote }}}
        {{- end }}
{{- end }}
