{{/* Short enough for the longest suffix, in a name of at most 63 characters. */}}
{{- define "kvfence.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "kvfence.labels" -}}
app.kubernetes.io/name: kvfence
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "kvfence.metadata" -}}
name: {{ include "kvfence.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "kvfence.labels" . | nindent 2 }}
{{- end }}

{{/* A service's full name, which needs no search domains. Takes (list $ component). */}}
{{- define "kvfence.host" -}}
{{- $root := first . -}}
{{ include "kvfence.name" $root }}-{{ last . }}.{{ $root.Release.Namespace }}.svc.{{ $root.Values.clusterDomain }}
{{- end }}

{{/* An environment variable from the Secret. Takes (list $ variable entry). */}}
{{- define "kvfence.secretEnv" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: { name: {{ (first .).Values.existingSecret | quote }}, key: {{ last . }} }
{{- end }}

{{/* Empty for the namespace's default. */}}
{{- define "kvfence.serviceAccount" -}}
{{- $account := .Values.serviceAccount | default dict }}
{{- $account.name | default (ternary (include "kvfence.name" .) "" (not (empty $account.create))) }}
{{- end }}

{{/* A network policy's peer. Takes (list $ pods), where pods has matchLabels and perhaps a namespace. */}}
{{- define "kvfence.peer" -}}
{{- $namespace := (last .).namespace | default (first .).Release.Namespace }}
{{- toJson (dict
  "podSelector" (dict "matchLabels" (last .).matchLabels)
  "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" $namespace))) }}
{{- end }}

{{/* The gateways, as a peer in any namespace's network policy. */}}
{{- define "kvfence.gatewayPeer" -}}
{{- include "kvfence.peer" (list . (dict "matchLabels" (include "kvfence.labels" (list . "gateway") | fromYaml))) }}
{{- end }}
