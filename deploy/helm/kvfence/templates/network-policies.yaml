{{- if .Values.networkPolicy.enabled }}
{{- $gateway := list . "gateway" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kvfence.metadata" $gateway | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kvfence.labels" $gateway | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8080 }]
      from: {{ toJson .Values.networkPolicy.callersFrom }}
    {{- with .Values.networkPolicy.adminFrom }}
    - ports: [{ port: 8081 }]
      from: {{ toJson . }}
    {{- end }}
{{- $ports := dict }}
{{- $pickers := dict }}
{{- range $component, $values := include "kvfence.engines" . | fromYaml }}
  {{- $_ := set $pickers $component (get ($.Values.pickers | default dict) $values.name) }}
  {{- $_ := set $ports $component 8000 }}
{{- end }}
{{- if .Values.valkey.enabled }}
  {{- $_ := set $ports "valkey" 6379 }}
{{- end }}
{{- range $component, $port := $ports }}
---
# Whoever else could reach this would be past the gateway's isolation.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kvfence.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kvfence.labels" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ $port }} }]
      from:
        - podSelector:
            matchLabels:
              {{- include "kvfence.labels" $gateway | nindent 14 }}
        {{- with get $pickers $component }}
        # The picker reads each pod's metrics.
        - {{ include "kvfence.peer" (list $ .) }}
        {{- end }}
{{- end }}
{{- end }}
