{{- if .Values.networkPolicy.enabled }}
{{- $gateways := include "kvfence.gatewayPeer" . }}
{{- $fenced := .Values.networkPolicy.mcpServers | default dict }}
{{- range $name, $_ := .Values.extraConfig.mcpServers }}
  {{- if not (hasKey $fenced $name) }}
    {{- fail (printf "set networkPolicy.mcpServers.%s, or agents can call that server around the gateway" $name) }}
  {{- end }}
{{- end }}
{{- range $name, $pods := $fenced }}
{{- if not $pods.external }}
---
# Whoever else could reach this server would be past the gateway's checks and approvals.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "kvfence.name" $ }}-mcp-{{ $name | lower | replace "_" "-" }}
  namespace: {{ $pods.namespace | default $.Release.Namespace | quote }}
spec:
  podSelector: { matchLabels: {{ toJson $pods.matchLabels }} }
  policyTypes: [Ingress]
  ingress:
    - from: [{{ $gateways }}]
{{- end }}
{{- end }}
{{- range $name, $pods := .Values.networkPolicy.agents }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "kvfence.name" $ }}-agents-{{ $name | lower | replace "_" "-" }}
  namespace: {{ $pods.namespace | default $.Release.Namespace | quote }}
spec:
  podSelector: { matchLabels: {{ toJson $pods.matchLabels }} }
  policyTypes: [Egress]
  egress:
    - to: [{{ $gateways }}]
      ports: [{ port: 8080 }]
    - to:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- with $pods.alsoTo }}
    - to: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
