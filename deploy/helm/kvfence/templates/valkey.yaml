{{- if .Values.valkey.enabled }}
{{- $valkey := list . "valkey" }}
{{- $persistence := .Values.valkey.persistence | default dict }}
{{- if $persistence.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "kvfence.metadata" $valkey | nindent 2 }}
  # It holds the usage that bills rest on.
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ $persistence.size | default "4Gi" | quote }} }
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvfence.metadata" $valkey | nindent 2 }}
spec:
  replicas: 1
  # With two at once, a purge could reach only some of the gateways.
  strategy: { type: Recreate }
  {{- include "kvfence.pods" (list . "valkey" .Values.valkey) | nindent 2 }}
      containers:
        - name: valkey
          image: {{ .Values.valkey.image | quote }}
          command: [valkey-server]
          args: [--dir, /data, --appendonly, "yes", --save, "", --requirepass, $(VALKEY_PASSWORD)]
          securityContext: {{ include "kvfence.containerSecurity" $ }}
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
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        {{- if $persistence.enabled }}
        - { name: data, persistentVolumeClaim: { claimName: {{ include "kvfence.name" . }}-valkey } }
        {{- else }}
        - { name: data, emptyDir: {} }
        {{- end }}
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
