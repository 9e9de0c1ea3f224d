{{- if .Values.valkey.enabled }}
{{- $valkey := list . "valkey" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvfence.metadata" $valkey | nindent 2 }}
spec:
  replicas: 1
  # With two at once, a purge could reach only some of the gateways.
  strategy: { type: Recreate }
  selector:
    matchLabels:
      {{- include "kvfence.labels" $valkey | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kvfence.labels" $valkey | nindent 8 }}
    spec:
      {{- include "kvfence.podSettings" . | nindent 6 }}
      containers:
        - name: valkey
          image: {{ .Values.valkey.image | quote }}
          command: [valkey-server]
          # Nothing is saved, since a restart makes private caches cold with or without a snapshot.
          args: [--save, "", --requirepass, $(VALKEY_PASSWORD)]
          {{- include "kvfence.containerSecurity" . | nindent 10 }}
          resources: {{ toJson .Values.valkey.resources }}
          ports:
            - { name: valkey, containerPort: 6379 }
          env:
            {{- include "kvfence.secretEnv" (list . "VALKEY_PASSWORD" "valkey-password") | nindent 12 }}
          livenessProbe:
            tcpSocket: { port: valkey }
          readinessProbe:
            tcpSocket: { port: valkey }
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  {{- include "kvfence.metadata" $valkey | nindent 2 }}
spec:
  selector:
    {{- include "kvfence.labels" $valkey | nindent 4 }}
  ports:
    - { name: valkey, port: 6379, targetPort: valkey }
{{- end }}
