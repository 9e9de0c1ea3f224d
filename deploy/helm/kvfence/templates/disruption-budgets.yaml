{{- range $component, $values := set (include "kvfence.engines" . | fromYaml) "gateway" .Values.gateway }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kvfence.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ $values.maxUnavailable }}
  # Gateways are unready while no engine serves, and that should not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kvfence.labels" (list $ $component) | nindent 6 }}
{{- end }}
