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
{{- if .Values.engine.enabled }}
models:
  {{ .Values.engine.name | quote }}:
    engine: vllm
    urls: [{ url: "http://{{ include "kvfence.host" (list . "engine") }}:8000", dns: true }]
    upstreamModel: {{ .Values.engine.model | quote }}
    apiKey: ${VLLM_API_KEY}
{{- end }}
{{- end }}

{{/* kvfence.yaml. Mistakes that would otherwise show as a crashing pod stop the install. */}}
{{- define "kvfence.config" -}}
{{- $config := mustMergeOverwrite (include "kvfence.baseConfig" . | fromYaml) .Values.extraConfig }}
{{- if not (or $config.keys $config.issuers) }}
  {{- fail "set keys, or extraConfig.issuers; `kvfence keys new` makes a key" }}
{{- end }}
{{- if not $config.models }}
  {{- fail "with engine.enabled: false, set extraConfig.models" }}
{{- end }}
{{- range $config.keys }}
  {{- if and .key (not (contains "${" (toString .key))) }}
    {{- fail "a key would be readable in a ConfigMap; give its sha256 or a ${VARIABLE}" }}
  {{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}
