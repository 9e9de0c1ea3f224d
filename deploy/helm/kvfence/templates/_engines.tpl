{{/* Each deployment of vLLM by its component's name, as YAML. An extra one takes what it leaves out from `engine`. */}}
{{- define "kvfence.engines" -}}
{{- $engines := dict }}
{{- if .Values.engine.enabled }}
  {{- $_ := set $engines "engine" .Values.engine }}
{{- end }}
{{- range $key, $own := .Values.extraEngines }}
  {{- $settings := set (omit (deepCopy $.Values.engine) "autoscaling") "name" $key }}
  {{- if ne ($own.task | default "generate") "generate" }}
    {{- $_ := set $settings "args" list }}
    {{- $_ := set $settings "plugin" (dict "enabled" false) }}
    {{- $_ := set $settings "hostCacheGib" 0 }}
  {{- end }}
  {{- $plugin := deepCopy ($settings.plugin | default dict) }}
  {{- range $field, $value := $own.plugin }}
    {{- $_ := set $plugin $field $value }}
  {{- end }}
  {{- range $field, $value := $own }}
    {{- $_ := set $settings $field $value }}
  {{- end }}
  {{- $_ := set $settings "plugin" $plugin }}
  {{- $component := print "engine-" $key }}
  {{- if gt (len (print (include "kvfence.name" $) "-" $component)) 63 }}
    {{- fail (print "extraEngines." $key ": with the release's name, this name is too long") }}
  {{- end }}
  {{- $_ := set $engines $component $settings }}
{{- end }}
{{- range $component, $engine := $engines }}
  {{- $plugin := $engine.plugin | default dict }}
  {{- /* Values that --reuse-values brings from an older chart may not say, which is no opt-out. */}}
  {{- $_ := set $plugin "enabled" (ne (toString $plugin.enabled) "false") }}
  {{- $_ := set $engine "plugin" $plugin }}
  {{- if and $plugin.enabled (not $plugin.image) }}
    {{- fail (print $component " runs vLLM with kvfence's plugin, and nobody publishes that image. Run `docker build -f deploy/vllm.Dockerfile -t REGISTRY/kvfence-vllm:" $.Chart.AppVersion " .`, push it, and set engine.plugin.image. To run stock vLLM, where callers can evict each other, set engine.plugin.enabled=false") }}
  {{- end }}
  {{- if $engine.hostCacheGib }}
    {{- include "kvfence.checkHostCache" (list $component $engine) }}
  {{- end }}
{{- end }}
{{- toYaml $engines }}
{{- end }}

{{/* The config's `models`. Deployments of one name are the pools of one model. */}}
{{- define "kvfence.models" -}}
{{- $models := dict }}
{{- range $component, $engine := include "kvfence.engines" . | fromYaml }}
  {{- $url := dict "url" (print "http://" (include "kvfence.host" (list $ $component)) ":8000") "dns" true }}
  {{- with $engine.pool }}
    {{- $_ := set $url "pool" . }}
  {{- end }}
  {{- $entry := dict "engine" "vllm" "upstreamModel" $engine.model "apiKey" "${VLLM_API_KEY}" }}
  {{- $_ := set $entry "plugin" (ternary "required" "off" $engine.plugin.enabled) }}
  {{- with $engine.task }}
    {{- $_ := set $entry "task" . }}
  {{- end }}
  {{- $earlier := get $models $engine.name | default $entry }}
  {{- if not (deepEqual (omit $earlier "urls") $entry) }}
    {{- fail (print "the engines named " $engine.name " must have the same model, task and plugin") }}
  {{- end }}
  {{- $_ := set $models $engine.name (set $earlier "urls" (append ($earlier.urls | default list) $url)) }}
{{- end }}
{{- range $name, $entry := include "kvfence.existingModels" . | fromJson }}
  {{- if hasKey $models $name }}
    {{- fail (print "existingEngines and the chart's own engines both serve " $name ". Rename one, or set engine.enabled: false") }}
  {{- end }}
  {{- $_ := set $models $name $entry }}
{{- end }}
{{- toJson $models }}
{{- end }}
