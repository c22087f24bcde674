{{- if .Values.cache.enabled }}
{{- $self := list $ "cache" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  # Sidecars download files directly while their node's cache is unavailable.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  selector:
    matchLabels:
      {{- include "kyarn.selector" $self | nindent 6 }}
  template:
    metadata:
      {{- include "kyarn.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "kyarn.podSpec" $self | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - command: [python, -m, kyarn.filecache]
          {{- include "kyarn.container" $self | nindent 10 }}
          {{- include "kyarn.probes" (dict "port" "https" "scheme" "HTTPS" "ready" "/healthz") | nindent 10 }}
          env:
            - name: KYARN_CACHE_DIR
              value: /var/cache/kyarn
            - name: KYARN_CACHE_TARGET_BYTES
              value: {{ include "kyarn.bytes" .Values.cache.targetSize | quote }}
            - name: KYARN_SHUFFLE_BYTES
              value: {{ include "kyarn.bytes" .Values.cache.shuffleSize | quote }}
            {{- with .Values.cache.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
            - {name: shuffle, containerPort: 13562}
          volumeMounts:
            - {name: keys, mountPath: /etc/kyarn/keys, readOnly: true}
            - {name: files, mountPath: /var/cache/kyarn}
      volumes:
        # The operator creates this Secret when it first starts.
        - name: keys
          secret: {secretName: kyarn-cache-keys}
        - name: files
          emptyDir: {}
{{- end }}
