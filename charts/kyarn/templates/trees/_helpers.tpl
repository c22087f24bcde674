{{/* A restricted installation has no tree cache: creating hostPath volumes would let its operator reach every node. */}}
{{- define "kyarn.trees.enabled" -}}
{{- if and (.Values.trees).enabled (not .Values.namespaces) }}true{{ end -}}
{{- end -}}

{{/* The spec of the tree cache's DaemonSet. The operator creates it, if the cluster admits its pods. */}}
{{- define "kyarn.trees.daemonSet" -}}
{{- $self := list $ "trees" -}}
{{- $podSpec := include "kyarn.podSpec" $self | fromYaml -}}
{{- /* The kubelet creates the directories as root. The cache has no capabilities. */ -}}
{{- $_ := set $podSpec "securityContext" (dict "runAsUser" 0 "runAsGroup" 0 "seccompProfile" (dict "type" "RuntimeDefault")) -}}
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 25%
selector:
  matchLabels:
    {{- include "kyarn.selector" $self | nindent 4 }}
template:
  metadata:
    {{- include "kyarn.podMetadata" $self | nindent 4 }}
  spec:
    {{- toYaml $podSpec | nindent 4 }}
    automountServiceAccountToken: false
    containers:
      - command: [python, -m, kyarn.treecache]
        {{- include "kyarn.container" $self | nindent 8 }}
        {{- include "kyarn.probes" (dict "port" "https" "scheme" "HTTPS" "ready" "/healthz") | nindent 8 }}
        env:
          - name: KYARN_TREES_DIR
            value: /var/lib/kyarn
          - name: KYARN_TREES_TARGET_BYTES
            value: {{ include "kyarn.bytes" .Values.trees.targetSize | quote }}
        ports:
          - {name: https, containerPort: 8443}
          - {name: metrics, containerPort: 8080}
        volumeMounts:
          - {name: keys, mountPath: /etc/kyarn/keys, readOnly: true}
          - {name: trees, mountPath: /var/lib/kyarn}
    volumes:
      - name: keys
        secret: {secretName: kyarn-trees-keys}
      - name: trees
        hostPath: {path: {{ quote .Values.trees.hostPath }}, type: DirectoryOrCreate}
{{- end -}}
