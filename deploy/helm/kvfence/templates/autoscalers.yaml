{{- range $component, $values := set (include "kvfence.engines" . | fromYaml) "gateway" .Values.gateway }}
{{- if ($values.autoscaling).enabled }}
{{- $autoscaling := $values.autoscaling }}
{{- $minReplicas := $autoscaling.minReplicas | default 1 | int }}
{{- if lt (int $autoscaling.maxReplicas) $minReplicas }}
  {{- fail (print $component " needs an autoscaling.maxReplicas of at least " $minReplicas) }}
{{- end }}
{{- if not $autoscaling.metrics }}
  {{- fail (print $component " needs autoscaling.metrics. Kubernetes would go by CPU, which says little of a GPU's load") }}
{{- end }}
{{- range $autoscaling.metrics }}
  {{- if eq (toString ((.resource).target).type) "Utilization" }}
    {{- /* Kubernetes takes a missing request from the limit. */}}
    {{- $resources := $values.resources | default dict }}
    {{- if not (or (get ($resources.requests | default dict) .resource.name) (get ($resources.limits | default dict) .resource.name)) }}
      {{- fail (print $component " scales by its use of " .resource.name ", which needs resources.requests." .resource.name) }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "kvfence.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "kvfence.name" $ }}-{{ $component }} }
  minReplicas: {{ $minReplicas }}
  maxReplicas: {{ int $autoscaling.maxReplicas }}
  metrics: {{ toJson $autoscaling.metrics }}
  {{- with $autoscaling.behavior }}
  behavior: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
