{{/* Resource names are fixed, because the operator and the sidecars hard-code them. A cluster has one installation. */}}

{{- define "kyarn.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag }}{{ end }}
{{- end -}}
{{- end -}}

{{/* Converts a quantity such as 50m or 10Gi to a plain number. */}}
{{- define "kyarn.parseQuantity" -}}
{{- if kindIs "string" . -}}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 "Ei" 0x1p60 -}}
{{- mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[A-Za-z]*$" .)) -}}
{{- else -}}
{{- . -}}
{{- end -}}
{{- end -}}

{{- define "kyarn.bytes" -}}
{{- include "kyarn.parseQuantity" . | float64 | int64 -}}
{{- end -}}

{{/* The templates below take (list $ COMPONENT), where the component is operator, store, cache, trees or gateway. */}}

{{- define "kyarn.name" -}}
{{- if eq (last .) "operator" }}kyarn{{ else }}kyarn-{{ last . }}{{ end -}}
{{- end -}}

{{- define "kyarn.selector" -}}
app.kubernetes.io/name: kyarn
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "kyarn.labels" -}}
{{- $root := first . -}}
{{ include "kyarn.selector" . }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{- define "kyarn.clusterMetadata" -}}
name: {{ include "kyarn.name" . }}
labels:
  {{- include "kyarn.labels" . | nindent 2 }}
{{- end -}}

{{- define "kyarn.namespace" -}}
{{- if eq (last .) "gateway" -}}
{{ (first .).Values.gateway.namespace | required "set gateway.namespace to the namespace that it is to serve" | quote }}
{{- else -}}
{{ (first .).Release.Namespace | quote }}
{{- end -}}
{{- end -}}

{{- define "kyarn.metadata" -}}
namespace: {{ include "kyarn.namespace" . }}
{{ include "kyarn.clusterMetadata" . }}
{{- end -}}

{{/* The subjects of a binding. */}}
{{- define "kyarn.subjects" -}}
- kind: ServiceAccount
  name: {{ include "kyarn.name" . }}
  namespace: {{ include "kyarn.namespace" . }}
{{- end -}}

{{/*
A component's permissions outside kyarn's namespace. Takes a dict: `self`, `cluster` (the rules for cluster-scoped
resources) and `tenant` (the rules for tenants' namespaces). If `namespaces` is set, `tenant` becomes a Role in each.
*/}}
{{- define "kyarn.rbac" -}}
{{- $self := .self -}}
{{- $name := include "kyarn.name" $self -}}
{{- $namespaces := (first $self).Values.namespaces -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kyarn.clusterMetadata" $self | nindent 2 }}
rules:
  {{- .cluster | trim | nindent 2 }}
  {{- if not $namespaces }}{{ .tenant | trim | nindent 2 }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kyarn.clusterMetadata" $self | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  {{- include "kyarn.subjects" $self | nindent 2 }}
{{- range $namespaces }}
{{- $metadata := dict "name" (print $name "-tenant") "namespace" . "labels" (include "kyarn.labels" $self | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- $.tenant | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-tenant}
subjects:
  {{- include "kyarn.subjects" $self | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "kyarn.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  {{- merge (include "kyarn.labels" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "kyarn.podSpec" -}}
{{- $values := (first .).Values -}}
# Service links would add variables such as KYARN_STORE_PORT, which could collide with kyarn's own.
enableServiceLinks: false
securityContext:
  {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (get $values (last .)) "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "kyarn.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ include "kyarn.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
resources:
  {{- toYaml (get $root.Values (last .)).resources | nindent 2 }}
{{- end -}}

{{/* Takes a dict: port, scheme, and ready (the path of the readiness probe). */}}
{{- define "kyarn.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 300
readinessProbe:
  httpGet: {path: {{ .ready }}, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 5
livenessProbe:
  httpGet: {path: /healthz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- end -}}
