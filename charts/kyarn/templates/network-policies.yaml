{{- if .Values.networkPolicy.enabled }}
{{- $values := .Values.networkPolicy }}
{{- $served := dict }}
{{- with .Values.namespaces }}
{{- $served = dict "matchExpressions" (list (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" .)) }}
{{- end }}
{{- $isSlot := dict "matchExpressions" (list (dict "key" "kyarn.dev/slot" "operator" "Exists")) }}
{{- $slots := list (dict "namespaceSelector" $served "podSelector" $isSlot) }}
{{- $operator := list (dict "podSelector" (dict "matchLabels" (include "kyarn.selector" (list $ "operator") | fromYaml))) }}
{{- /* In a NetworkPolicy, an empty list of peers allows all sources. */}}
{{- $proxied := list }}
{{- with $values.apiServer }}{{ $proxied = concat $slots . }}{{ end }}
{{- $monitoring := $values.monitoring | default (list (dict "namespaceSelector" dict)) }}
{{- /* An Unmanaged Hadoop master runs in a pod that is not a slot. */}}
{{- $peers := dict "operator" (dict "https" $proxied "sidecars" $slots "hadoop" (list (dict "namespaceSelector" $served)) "metrics" $monitoring) }}
{{- if .Values.store.enabled }}
{{- $_ := set $peers "store" (dict "https" $proxied "metrics" $monitoring) }}
{{- end }}
{{- if .Values.cache.enabled }}
{{- $_ := set $peers "cache" (dict "https" (concat $slots $operator) "shuffle" $slots "metrics" $monitoring) }}
{{- end }}
{{- if include "kyarn.trees.enabled" $ }}
{{- $_ := set $peers "trees" (dict "https" $slots "metrics" $monitoring) }}
{{- end }}
{{- if .Values.gateway.enabled }}
{{- $clients := concat (list (dict "podSelector" dict)) ($values.gatewayClients | default list) }}
{{- $_ := set $peers "gateway" (dict "hadoop" $clients "http" $clients) }}
{{- end }}
{{- range $component, $ports := $peers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kyarn.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kyarn.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $from := $ports }}
    - ports: [{port: {{ $port }}}]
      {{- with $from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
