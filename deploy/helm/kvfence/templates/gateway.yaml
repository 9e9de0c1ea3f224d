{{- $gateway := list . "gateway" }}
{{- $configText := include "kvfence.config" . }}
{{- $config := fromYaml $configText }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $config.tls) }}
{{- $drainMs := add $config.limits.drainDelayMs $config.limits.drainTimeoutMs }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kvfence.metadata" $gateway | nindent 2 }}
data:
  kvfence.yaml: |
    {{- $configText | nindent 4 }}
  {{- with .Values.toolsLock }}
  tools.lock.json: {{ quote . }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvfence.metadata" $gateway | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" .Values.gateway.replicas) }}
  replicas: {{ .Values.gateway.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "kvfence.labels" $gateway | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kvfence.labels" $gateway | nindent 8 }}
      annotations:
        # A changed config replaces the pods one by one, so a bad one never takes the old ones down.
        checksum/config: {{ print $configText (.Values.toolsLock | default "") | sha256sum | quote }}
        {{- with .Values.gateway.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "kvfence.podSettings" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add (div $drainMs 1000) 10 }}
      {{- include "kvfence.placement" .Values.gateway | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kvfence.labels" $gateway | nindent 14 }}
      containers:
        - name: gateway
          image: {{ .Values.gateway.image | quote }}
          args: [serve, --config, /etc/kvfence/kvfence.yaml]
          {{- include "kvfence.containerSecurity" . | nindent 10 }}
          resources: {{ toJson .Values.gateway.resources }}
          ports:
            - { name: api, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          env:
            {{- include "kvfence.secretEnv" (list . "KVFENCE_SECRET" "secret") | nindent 12 }}
            {{- include "kvfence.secretEnv" (list . "KVFENCE_ADMIN_KEY" "admin-key") | nindent 12 }}
            {{- if or .Values.engine.enabled .Values.extraEngines }}
            {{- include "kvfence.secretEnv" (list . "VLLM_API_KEY" "engine-key") | nindent 12 }}
            {{- end }}
            {{- if .Values.valkey.enabled }}
            {{- include "kvfence.secretEnv" (list . "VALKEY_PASSWORD" "valkey-password") | nindent 12 }}
            {{- else }}
            {{- include "kvfence.secretEnv" (list . "STATE_URL" "state-url") | nindent 12 }}
            {{- end }}
            {{- range .Values.gateway.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          startupProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz: restarting a gateway does nothing for engines that are down.
          livenessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          volumeMounts:
            - { name: config, mountPath: /etc/kvfence, readOnly: true }
            - { name: data, mountPath: /var/lib/kvfence }
            - { name: tmp, mountPath: /tmp }
            {{- if .Values.gateway.tlsSecret }}
            - { name: tls, mountPath: /etc/kvfence-tls, readOnly: true }
            {{- end }}
            {{- if .Values.keysSecret }}
            # The whole Secret, since a file mounted by subPath never changes.
            - { name: keys, mountPath: /etc/kvfence-keys, readOnly: true }
            {{- end }}
            {{- range .Values.gateway.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ include "kvfence.name" . }}-gateway } }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        {{- with .Values.gateway.tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with .Values.keysSecret }}
        - { name: keys, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- range .Values.gateway.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
# The admin listener is left out, so that a LoadBalancer never publishes it.
apiVersion: v1
kind: Service
metadata:
  {{- include "kvfence.metadata" $gateway | nindent 2 }}
  annotations: {{ toJson (.Values.gateway.serviceAnnotations | default dict) }}
spec:
  type: {{ .Values.gateway.serviceType }}
  selector:
    {{- include "kvfence.labels" $gateway | nindent 4 }}
  ports:
    - { name: api, port: 8080, targetPort: api }
