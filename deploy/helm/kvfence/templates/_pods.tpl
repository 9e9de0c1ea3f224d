{{/*
A Deployment's selector and pod template, up to where its containers begin.
Takes (list $ component values).
*/}}
{{- define "kvfence.pods" -}}
{{- $root := first . }}
{{- $component := index . 1 }}
{{- $values := last . }}
{{- $labels := include "kvfence.labels" (list $root $component) | fromYaml }}
{{- range $label, $_ := $values.podLabels }}
  {{- if hasKey $labels $label }}
    {{- fail (print $component " has " $label " in its podLabels. Remove it, since Services and network policies go by the chart's own") }}
  {{- end }}
{{- end -}}
selector:
  matchLabels: {{ toJson $labels }}
template:
  metadata:
    labels: {{ merge dict $labels ($values.podLabels | default dict) | toJson }}
    annotations: {{ toJson ($values.podAnnotations | default dict) }}
  spec:
    {{- with include "kvfence.serviceAccount" $root }}
    serviceAccountName: {{ quote . }}
    # Kubernetes would fill in this older field itself, and restore the name from it once that is removed.
    serviceAccount: {{ quote . }}
    {{- end }}
    automountServiceAccountToken: false
    # A release named vllm would otherwise give its pods VLLM_* variables, which vLLM reads.
    enableServiceLinks: false
    imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
    securityContext:
      runAsNonRoot: true
      {{- if ne (toString $values.runAsUser) "auto" }}
      runAsUser: {{ $values.runAsUser | default 1000 | int64 }}
      {{- end }}
      {{- if ne (toString $values.runAsGroup) "auto" }}
      {{- $group := kindIs "invalid" $values.runAsGroup | ternary 1000 $values.runAsGroup | int64 }}
      runAsGroup: {{ $group }}
      fsGroup: {{ $group }}
      {{- end }}
      fsGroupChangePolicy: OnRootMismatch
      seccompProfile: { type: RuntimeDefault }
    {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
    {{- with get $values $field }}
    {{ $field }}: {{ toJson . }}
    {{- end }}
    {{- end }}
    {{- with $values.topologySpreadConstraints }}
    topologySpreadConstraints:
      {{- range . }}
      - {{ include "kvfence.withDefault" (list . "labelSelector" (dict "matchLabels" $labels)) }}
      {{- end }}
    {{- end }}
    {{- with $values.initContainers }}
    initContainers:
      {{- range . }}
      - {{ include "kvfence.withDefault" (list . "securityContext" (include "kvfence.containerSecurity" $root | fromYaml)) }}
      {{- end }}
    {{- end }}
{{- end }}

{{/* An object as JSON, with a field added unless it has its own. Takes (list object field value). */}}
{{- define "kvfence.withDefault" -}}
{{- $object := deepCopy (first .) }}
{{- $field := index . 1 }}
{{- toJson (set $object $field (get $object $field | default (last .))) }}
{{- end }}

{{- define "kvfence.containerSecurity" -}}
{ readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
{{- end }}

{{/* A Deployment's `replicas` line, if it is to have one. Takes (list $ component values). */}}
{{- define "kvfence.replicas" -}}
{{- $root := first . }}
{{- $replicas := (last .).replicas }}
{{- if ((last .).autoscaling).enabled }}
  {{- /* An upgrade that dropped the field would cut a running Deployment to one pod. */}}
  {{- $name := print (include "kvfence.name" $root) "-" (index . 1) }}
  {{- $replicas = ((lookup "apps/v1" "Deployment" $root.Release.Namespace $name).spec).replicas }}
{{- end }}
{{- if not (kindIs "invalid" $replicas) -}}
replicas: {{ $replicas }}
{{- end }}
{{- end }}
