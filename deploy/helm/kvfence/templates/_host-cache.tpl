{{/* Stops the install if the plugin would not fence the cache in host memory. Takes (list component engine). */}}
{{- define "kvfence.checkHostCache" -}}
{{- $subject := print (first .) " has hostCacheGib, " }}
{{- $engine := last . }}
{{- if ne ($engine.task | default "generate") "generate" }}
  {{- fail (print $subject "which is only for models that generate") }}
{{- end }}
{{- if not $engine.plugin.enabled }}
  {{- fail (print $subject "which needs plugin.enabled. On stock vLLM, callers evict each other from host memory and no purge reaches it. Set one or the other") }}
{{- end }}
{{- with regexFind "--kv[-_](offloading|transfer)[-_a-z]*" (join " " $engine.args) }}
  {{- fail (print $subject "so remove " . " from its args. vLLM would use only one of the two") }}
{{- end }}
{{- range $engine.extraEnv }}
  {{- if eq .name "VLLM_USE_SIMPLE_KV_OFFLOAD" }}
    {{- fail (print $subject "so remove " .name " from its extraEnv. The plugin cannot fence that connector") }}
  {{- end }}
{{- end }}
{{- end }}

{{/* vLLM gives each data-parallel rank a cache of the size that it is told. Takes an engine. */}}
{{- define "kvfence.hostCacheGibPerRank" -}}
{{- $flag := regexFind "(^| )(-dp|--data[-_]parallel[-_]size)[= ][0-9]+" (join " " .args) }}
{{- divf .hostCacheGib (regexFind "[0-9]+" $flag | default 1) }}
{{- end }}

{{/* An engine's resources as JSON, with its cache in host memory added. Takes an engine. */}}
{{- define "kvfence.engineResources" -}}
{{- $resources := deepCopy (.resources | default dict) }}
{{- with $gib := .hostCacheGib }}
  {{- $requests := $resources.requests | default dict }}
  {{- /* Kubernetes takes a missing request from the limit. */}}
  {{- $request := $requests.memory | default ($resources.limits).memory | default 0 }}
  {{- $_ := set $requests "memory" (include "kvfence.addGib" (list $request $gib)) }}
  {{- $_ := set $resources "requests" $requests }}
  {{- with ($resources.limits).memory }}
    {{- $_ := set $resources.limits "memory" (include "kvfence.addGib" (list . $gib)) }}
  {{- end }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{/* Takes (list quantity gibibytes). */}}
{{- define "kvfence.addGib" -}}
{{- $unitBytes := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $quantity := toString (first .) }}
{{- $number := regexFind "^[0-9]*[.]?[0-9]+(e[+]?[0-9]+)?" $quantity }}
{{- $unit := trimPrefix $number $quantity }}
{{- if not (and $number (hasKey $unitBytes $unit)) }}
  {{- fail (print "hostCacheGib cannot be added to a memory of " $quantity "; write it like 24Gi") }}
{{- end }}
{{- $mib := divf (mulf $number (get $unitBytes $unit)) 1048576 | ceil }}
{{- print (add $mib (mul (last .) 1024)) "Mi" }}
{{- end }}
