{{- if (.Values.serviceAccount).create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kvfence.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {{ toJson (.Values.serviceAccount.annotations | default dict) }}
automountServiceAccountToken: false
{{- end }}
