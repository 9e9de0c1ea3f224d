{{- define "kvfence.baseConfig" -}}
listen: 0.0.0.0:8080
admin: { listen: "0.0.0.0:8081", key: "${KVFENCE_ADMIN_KEY}" }
secret: ${KVFENCE_SECRET}
{{- if .Values.valkey.enabled }}
state: redis://:${VALKEY_PASSWORD}@{{ include "kvfence.host" (list . "valkey") }}:6379
{{- else }}
state: ${STATE_URL}
{{- end }}
{{- if .Values.gateway.tlsSecret }}
tls: { certFile: /etc/kvfence-tls/tls.crt, keyFile: /etc/kvfence-tls/tls.key }
{{- end }}
# Services go on sending to a pod for a few seconds after it is told to stop.
limits: { drainDelayMs: 5000, drainTimeoutMs: 120000 }
keys: {{ toJson .Values.keys }}
{{- if .Values.keysSecret }}
keysFile: /etc/kvfence-keys/keys.yaml
{{- end }}
models: {{ include "kvfence.models" . }}
{{- end }}

{{/* Empty for a URL, or a variable that should hold one. Takes the config. */}}
{{- define "kvfence.hasStateFolder" -}}
{{- if not (regexMatch "://|^[$][{]" (toString .state)) }}true{{ end }}
{{- end }}

{{/* kvfence.yaml. Mistakes that would otherwise show as a crashing pod stop the install. */}}
{{- define "kvfence.config" -}}
{{- $config := mustMergeOverwrite (include "kvfence.baseConfig" . | fromYaml) .Values.extraConfig }}
{{- if not (or $config.keys $config.keysFile $config.issuers) }}
  {{- fail "set keys, keysSecret or extraConfig.issuers; `kvfence keys new` makes a key" }}
{{- end }}
{{- if not $config.models }}
  {{- fail "with engine.enabled: false, set extraConfig.models or existingEngines" }}
{{- end }}
{{- range $name, $model := $config.models }}
  {{- if and $model.picker $.Values.networkPolicy.enabled }}
    {{- fail (print "move extraConfig.models." $name ".picker to pickers." $name ", so that the network policies know of it") }}
  {{- end }}
{{- end }}
{{- range $name, $picker := .Values.pickers }}
  {{- if not (hasKey $config.models $name) }}
    {{- fail (print "pickers." $name " names no model. These are: " (keys $config.models | sortAlpha | join ", ")) }}
  {{- end }}
  {{- $_ := set (get $config.models $name) "picker" $picker.url }}
{{- end }}
{{- $isAlone := and (has (toString .Values.gateway.replicas) (list "0" "1")) (not (.Values.gateway.autoscaling).enabled) }}
{{- if and (include "kvfence.hasStateFolder" $config) (not $isAlone) }}
  {{- fail "extraConfig.state is a folder, so a purge or a spent budget would reach only one of the gateways. Remove it to use Valkey, or set gateway.replicas: 1 with no autoscaling" }}
{{- end }}
{{- $secrets := list $config.secret $config.admin.key }}
{{- range $config.keys }}
  {{- $secrets = append $secrets .key }}
{{- end }}
{{- range $config.models }}
  {{- $secrets = concat $secrets (list .apiKey .token) }}
{{- end }}
{{- $secrets = concat $secrets (values (($config.tracing).headers | default dict)) }}
{{- range $config.mcpServers }}
  {{- $secrets = concat $secrets (values (.headers | default dict)) (list (.exchange).clientSecret (.exchange).actorToken) }}
  {{- range .tenantHeaders }}
    {{- $secrets = concat $secrets (values .) }}
  {{- end }}
{{- end }}
{{- if contains "@" $config.state }}
  {{- $secrets = append $secrets $config.state }}
{{- end }}
{{- range $secrets }}
  {{- if and . (not (contains "${" (toString .))) }}
    {{- fail "a secret would be readable in a ConfigMap; give a ${VARIABLE}, or a key's sha256" }}
  {{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}
