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

{{/* Where a component's pods may run. Takes its values. */}}
{{- define "kvfence.placement" -}}
nodeSelector: {{ toJson (.nodeSelector | default dict) }}
tolerations: {{ toJson (.tolerations | default list) }}
{{- with .affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "kvfence.podSettings" -}}
{{- with include "kvfence.serviceAccount" . }}
serviceAccountName: {{ quote . }}
{{- end }}
automountServiceAccountToken: false
# A release named vllm would otherwise give its pods VLLM_* variables, which vLLM reads.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}

{{- define "kvfence.containerSecurity" -}}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
{{- end }}
