{{- $ingress := .Values.ingress | default dict }}
{{- if $ingress.enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "kvfence.metadata" (list . "gateway") | nindent 2 }}
  annotations: {{ toJson ($ingress.annotations | default dict) }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - { hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ required "set ingress.host" $ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "kvfence.name" . }}-gateway, port: { name: api } }
{{- end }}
