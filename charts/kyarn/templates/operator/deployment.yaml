{{- $self := list $ "operator" -}}
{{- $settings := dict
  "namespace" .Release.Namespace
  "namespaces" (.Values.namespaces | default list)
  "image" (include "kyarn.image" $)
  "imagePullPolicy" .Values.image.pullPolicy
  "imagePullSecrets" (.Values.image.pullSecrets | default list)
  "store" .Values.store.enabled
  "cache" .Values.cache.enabled
-}}
{{- if include "kyarn.trees.enabled" $ }}
{{- $daemonSet := include "kyarn.trees.daemonSet" $ | fromYaml }}
{{- $_ := set $settings "trees" (dict "hostPath" .Values.trees.hostPath "daemonSet" $daemonSet) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  # The new pod is a ready standby before the old one releases the lease, so even one replica upgrades with little
  # downtime.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "kyarn.selector" $self | nindent 6 }}
  template:
    metadata:
      {{- include "kyarn.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "kyarn.podSpec" $self | nindent 6 }}
      serviceAccountName: kyarn
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "kyarn.selector" $self | nindent 14 }}
      containers:
        - command: [python, -m, kyarn.manager]
          {{- include "kyarn.container" $self | nindent 10 }}
          {{- include "kyarn.probes" (dict "port" "metrics" "scheme" "HTTP" "ready" "/readyz") | nindent 10 }}
          env:
            - name: KYARN_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: KYARN_SETTINGS
              value: {{ mergeOverwrite (deepCopy .Values.settings) $settings | toJson | quote }}
            {{- with .Values.operator.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: sidecars, containerPort: 8031}
            - {name: hadoop, containerPort: 8030}
            - {name: metrics, containerPort: 8080}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # In memory, because TLS keys are written to it temporarily.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
