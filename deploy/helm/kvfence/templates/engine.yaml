{{- $hasBatchPolicy := false }}
{{- range .Values.extraConfig.policies }}
  {{- $hasBatchPolicy = or $hasBatchPolicy (eq (toString .priority) "batch") }}
{{- end }}
{{- range $component, $values := include "kvfence.engines" . | fromYaml }}
{{- $engine := list $ $component }}
{{- $plugin := $values.plugin }}
{{- $generates := eq ($values.task | default "generate") "generate" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvfence.metadata" $engine | nindent 2 }}
spec:
  {{- include "kvfence.replicas" (list $ $component $values) | nindent 2 }}
  progressDeadlineSeconds: {{ add $values.startupSeconds $values.drainSeconds 600 }}
  # A surge would wait for ever where every GPU is taken.
  strategy:
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
  # Lets the gateways probe a new pod before the next old one goes.
  minReadySeconds: 30
  {{- include "kvfence.pods" (list $ $component $values) | nindent 2 }}
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 30 }}
      containers:
        - name: vllm
          image: {{ if $plugin.enabled }}{{ quote $plugin.image }}{{ else }}{{ quote $values.image }}{{ end }}
          command: [vllm, serve]
          args:
            - {{ $values.model | quote }}
            - --port=8000
            {{- if $generates }}
            - --enable-prompt-tokens-details
            - --enable-scale-out
            {{- else }}
            - --runner=pooling
            {{- end }}
            {{- if $plugin.enabled }}
            - --scheduler-cls=kvfence_vllm.scheduler.FencedScheduler
            {{- if and $hasBatchPolicy (not (regexMatch "--scheduling[-_]policy" (toJson $values.args))) }}
            # Only with the plugin, since stock vLLM may then cache blocks that it never computed.
            - --scheduling-policy=priority
            {{- end }}
            {{- else if and $generates (not (contains "--structured-outputs-config" (toJson $values.args))) }}
            # The default backend keeps one cache of schemas for all, so the gateways would refuse them.
            - --structured-outputs-config.backend=guidance
            {{- end }}
            {{- if $values.hostCacheGib }}
            - --kv-offloading-size={{ include "kvfence.hostCacheGibPerRank" $values }}
            {{- end }}
            {{- range $values.args }}
            - {{ quote . }}
            {{- end }}
          securityContext: {{ include "kvfence.containerSecurity" $ }}
          resources: {{ include "kvfence.engineResources" $values }}
          ports:
            - { name: api, containerPort: 8000 }
          env:
            {{- include "kvfence.secretEnv" (list $ "VLLM_API_KEY" "engine-key") | nindent 12 }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote $.Values.existingSecret }}, key: hf-token, optional: true }
            # Models and compiled kernels are kept under the home folder.
            - { name: HOME, value: /cache }
            # PyTorch asks for a user name, and the image may have none for this id.
            - { name: USER, value: vllm }
            - { name: VLLM_NO_USAGE_STATS, value: "1" }
            {{- if $plugin.enabled }}
            - { name: VLLM_PLUGINS, value: kvfence }
            {{- with $plugin.keptShare }}
            - { name: KVFENCE_KEPT_SHARE, value: {{ quote . }} }
            {{- end }}
            {{- else if $generates }}
            - { name: VLLM_ENFORCE_STRICT_TOOL_CALLING, value: "0" }
            {{- end }}
            {{- range $values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          startupProbe:
            httpGet: { path: /health, port: api }
            periodSeconds: 10
            failureThreshold: {{ add1 (div $values.startupSeconds 10) }}
          livenessProbe:
            httpGet: { path: /health, port: api }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health, port: api }
            periodSeconds: 5
            timeoutSeconds: 5
          # A terminating pod leaves DNS at once. Holding back SIGTERM lets its streams finish.
          lifecycle:
            preStop:
              exec: { command: [sleep, {{ $values.drainSeconds | int | quote }}] }
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: shm, mountPath: /dev/shm }
            - { name: tmp, mountPath: /tmp }
            {{- range $values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- with $values.cacheClaim }}
        - { name: cache, persistentVolumeClaim: { claimName: {{ quote . }} } }
        {{- else }}
        - { name: cache, emptyDir: {} }
        {{- end }}
        {{- with $values.hostCacheGib }}
        # The cache in host memory lives here, beside the queues between vLLM's processes.
        - { name: shm, emptyDir: { medium: Memory, sizeLimit: {{ add . 8 }}Gi } }
        {{- else }}
        - { name: shm, emptyDir: { medium: Memory } }
        {{- end }}
        - { name: tmp, emptyDir: {} }
        {{- range $values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
# Headless, because the gateway must choose the pod: each has its own cache and its own probe.
apiVersion: v1
kind: Service
metadata:
  {{- include "kvfence.metadata" $engine | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "kvfence.labels" $engine | nindent 4 }}
  ports:
    - { name: api, port: 8000, targetPort: api }
{{- end }}
