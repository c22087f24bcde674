{{- if .Values.gateway.enabled }}
{{- $self := list $ "gateway" -}}
{{- $gateway := .Values.gateway -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kyarn.metadata" $self | nindent 2 }}
spec:
  # A client must submit to the process that issued its application id.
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
      serviceAccountName: kyarn-gateway
      containers:
        - command:
            - kyarn
            - gateway
            - --listen=:8032
            - --http=:8088
            - {{ printf "--advertise=kyarn-gateway.%s.svc" $gateway.namespace | quote }}
            - --publish=kyarn-gateway
            - {{ printf "--user=%s" $gateway.user | quote }}
          {{- include "kyarn.container" $self | nindent 10 }}
          readinessProbe:
            tcpSocket: {port: hadoop}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: hadoop}
            initialDelaySeconds: 60
            periodSeconds: 20
          env:
            - {name: HADOOP_CONF_DIR, value: /etc/hadoop/conf}
            {{- with $gateway.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: hadoop, containerPort: 8032}
            - {name: http, containerPort: 8088}
          volumeMounts:
            - {name: conf, mountPath: /etc/hadoop/conf, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: conf
          projected:
            sources:
              {{- with $gateway.hadoopConfigMap }}
              - configMap: {name: {{ quote . }}}
              {{- end }}
              {{- with $gateway.hadoopSecret }}
              - secret: {name: {{ quote . }}}
              {{- end }}
              {{- if not (or $gateway.hadoopConfigMap $gateway.hadoopSecret) }} []{{ end }}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- end }}
