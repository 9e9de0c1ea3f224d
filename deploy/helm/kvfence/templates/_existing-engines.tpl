{{/* Each set of pods in existingEngines by its component's name, as YAML. */}}
{{- define "kvfence.existingPods" -}}
{{- $sets := dict }}
{{- range $key, $engine := .Values.existingEngines }}
  {{- range $role, $pods := pick $engine "decode" "prefill" }}
    {{- $component := print $role "-" $key }}
    {{- if gt (len (print (include "kvfence.name" $) "-" $component)) 63 }}
      {{- fail (print "existingEngines." $key ": with the release's name, this name is too long") }}
    {{- end }}
    {{- $defaults := dict "name" $key "namespace" $.Release.Namespace "ports" (list 8000) "plugin" "required" }}
    {{- $own := dict "key" $key "role" $role }}
    {{- $_ := set $sets $component (merge $own $pods (omit $engine "decode" "prefill") $defaults) }}
  {{- end }}
  {{- with $engine.prefill }}
    {{- $both := merge dict .matchLabels $engine.decode.matchLabels }}
    {{- if deepEqual $both (merge dict $engine.decode.matchLabels .matchLabels) }}
      {{- fail (print "existingEngines." $key ": one pod could match both decode and prefill. Give them different values of one label, such as llm-d.ai/role") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $sets }}
{{- end }}

{{/* Their entries in the config's `models`. */}}
{{- define "kvfence.existingModels" -}}
{{- $models := dict }}
{{- $keyOfName := dict }}
{{- range $component, $pods := include "kvfence.existingPods" . | fromYaml }}
  {{- if ne (get $keyOfName $pods.name | default $pods.key) $pods.key }}
    {{- fail (print "two of existingEngines are named " $pods.name) }}
  {{- end }}
  {{- $_ := set $keyOfName $pods.name $pods.key }}
  {{- $host := print (include "kvfence.name" $) "-" $component "." $pods.namespace ".svc." $.Values.clusterDomain }}
  {{- $urls := (get $models $pods.name | default dict).urls | default list }}
  {{- range $pods.ports }}
    {{- $url := dict "url" (print "http://" $host ":" .) "dns" true }}
    {{- if eq $pods.role "prefill" }}
      {{- $_ := set $url "prefill" true }}
    {{- end }}
    {{- $urls = append $urls $url }}
  {{- end }}
  {{- $_ := set $models $pods.name (dict "engine" "vllm" "upstreamModel" $pods.model "apiKey" "${VLLM_API_KEY}" "plugin" $pods.plugin "urls" $urls) }}
{{- end }}
{{- toJson $models }}
{{- end }}
