{{- if .Values.networkPolicy.enabled }}
{{- range $model, $picker := .Values.pickers }}
{{- $component := print "picker-" (regexReplaceAll "[^a-z0-9]+" (lower $model) "-" | trimAll "-") }}
---
# Whoever else could ask the picker could skew its view of load. A proxy in its pod, which the
# engines would admit, is closed off too.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "kvfence.name" $ }}-{{ $component }}
  namespace: {{ $picker.namespace | default $.Release.Namespace | quote }}
spec:
  podSelector: { matchLabels: {{ toJson $picker.matchLabels }} }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ regexFind "[0-9]+$" $picker.url }} }]
      from: [{{ include "kvfence.gatewayPeer" $ }}]
    {{- with $picker.alsoFrom }}
    - from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
