{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "kvfence.name" . }}-gateway
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels:
      {{- include "kvfence.labels" (list . "gateway") | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      authorization:
        credentials: { name: {{ quote .Values.existingSecret }}, key: admin-key }
      # The alert rules and the dashboard select this job.
      relabelings:
        - { action: replace, targetLabel: job, replacement: kvfence }
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kvfence.name" . }}-alerts
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  {{- .Values.monitoring.rules | nindent 2 }}
{{- end }}
