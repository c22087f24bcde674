{{- /* Rejects values that match values.schema.json but are inconsistent. */ -}}

{{- define "kyarn.requireWithinLimits" -}}
{{- range $resource, $quantity := .requests -}}
{{- if and (hasKey ($.limits | default dict) $resource) (gt (include "kyarn.parseQuantity" $quantity | float64) (include "kyarn.parseQuantity" (get $.limits $resource) | float64)) -}}
{{- fail (printf "%s, for %s: %s" $.message $resource $.reason) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- with .Values.settings -}}
{{- include "kyarn.requireWithinLimits" (dict "requests" .defaultRequests "limits" .maximumAllocation "message" "settings.defaultRequests is more than settings.maximumAllocation" "reason" "every container that specifies no resources would be rejected") -}}
{{- with .sidecarResources -}}
{{- include "kyarn.requireWithinLimits" (dict "requests" .requests "limits" .limits "message" "settings.sidecarResources requests more than its limit" "reason" "the API server would reject every application's pod") -}}
{{- end -}}
{{- end -}}

{{- with .Values.store -}}
{{- if and (hasKey . "replicas") (ne (int .replicas) 1) -}}
{{- fail "store.replicas can only be 1, also on S3: the store keeps quotas and the index of logs in memory, so a second would miss logs and let quotas be exceeded. Logs wait in their pods while it is unavailable; store.enabled=false disables it" -}}
{{- end -}}
{{- if and .enabled (not .s3.url) (or .s3.endpoint .s3.region .s3.existingSecret) -}}
{{- fail "store.s3 has no url, so logs would go to a volume and not to a bucket: set store.s3.url, or clear the rest of store.s3" -}}
{{- end -}}
{{- end -}}

{{- with .Values.gateway -}}
{{- if and (hasKey . "replicas") (ne (int .replicas) 1) -}}
{{- fail "gateway.replicas can only be 1: a client must submit to the process that issued its application id" -}}
{{- end -}}
{{- if and .enabled .namespace $.Values.namespaces (not (has .namespace $.Values.namespaces)) -}}
{{- fail (printf "gateway.namespace is %s, which is not in namespaces: nothing that it submitted would run" .namespace) -}}
{{- end -}}
{{- end -}}

{{- range $label, $_ := .Values.podLabels -}}
{{- if hasPrefix "kyarn.dev/" $label -}}
{{- fail (printf "podLabels may not have %s: the operator identifies its leader and applications' pods by labels in kyarn.dev/" $label) -}}
{{- end -}}
{{- end -}}
