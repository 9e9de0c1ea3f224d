{{- $gateway := list . "gateway" }}
{{- $configText := include "kvfence.config" . }}
{{- $config := fromYaml $configText }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $config.tls) }}
{{- $drainMs := add $config.limits.drainDelayMs $config.limits.drainTimeoutMs }}
{{- /* A changed config replaces the pods one by one, so a bad one never takes the old ones down. */}}
{{- $checksum := print $configText (.Values.toolsLock | default "") | sha256sum }}
{{- $values := mustMergeOverwrite (deepCopy .Values.gateway) (dict "podAnnotations" (dict "checksum/config" $checksum)) }}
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
  {{- include "kvfence.replicas" (list . "gateway" $values) | nindent 2 }}
  {{- if include "kvfence.hasStateFolder" $config }}
  # A second gateway would not see the first one's purges and spending.
  strategy: { type: Recreate }
  {{- else }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  {{- end }}
  {{- include "kvfence.pods" (list . "gateway" $values) | nindent 2 }}
      terminationGracePeriodSeconds: {{ add (div $drainMs 1000) 10 }}
      containers:
        - name: gateway
          image: {{ .Values.gateway.image | quote }}
          args: [serve, --config, /etc/kvfence/kvfence.yaml]
          securityContext: {{ include "kvfence.containerSecurity" $ }}
          resources: {{ toJson .Values.gateway.resources }}
          ports:
            - { name: api, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          env:
            {{- include "kvfence.secretEnv" (list . "KVFENCE_SECRET" "secret") | nindent 12 }}
            {{- include "kvfence.secretEnv" (list . "KVFENCE_ADMIN_KEY" "admin-key") | nindent 12 }}
            {{- if contains "${VLLM_API_KEY}" (include "kvfence.models" .) }}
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
