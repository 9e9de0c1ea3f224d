{{- $sets := include "kvfence.existingPods" . | fromYaml }}
{{- range $component, $pods := $sets }}
{{- $metadata := set (include "kvfence.metadata" (list $ $component) | fromYaml) "namespace" $pods.namespace }}
---
# Headless, because the gateway probes and calls each pod itself.
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  clusterIP: None
  selector: {{ toJson $pods.matchLabels }}
  ports:
    {{- range $pods.ports }}
    - { name: api-{{ . }}, port: {{ . }} }
    {{- end }}
{{- if $.Values.networkPolicy.enabled }}
---
# Whoever else could reach these pods would be past the gateway's isolation.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ toJson $metadata }}
spec:
  podSelector: { matchLabels: {{ toJson $pods.matchLabels }} }
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range $pods.ports }}
        - { port: {{ . }} }
        {{- end }}
      from:
        - {{ include "kvfence.gatewayPeer" $ }}
        {{- with get ($.Values.pickers | default dict) $pods.name }}
        - {{ include "kvfence.peer" (list $ .) }}
        {{- end }}
    # KV blocks travel between the pods on ports that their connector chooses.
    - from:
        {{- range $sets }}
        {{- if eq .key $pods.key }}
        - {{ include "kvfence.peer" (list $ .) }}
        {{- end }}
        {{- end }}
        {{- range $pods.alsoFrom }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
