# A Secret that you create. Its entries: secret, admin-key, engine-key, and valkey-password (or
# state-url, with valkey.enabled: false). hf-token is optional.
existingSecret: kvfence

# The config's `keys`. These go into a ConfigMap, so give each a sha256, or a "${VARIABLE}".
keys: []
# A Secret of yours whose keys.yaml is a keys file. A change to it restarts nothing.
keysSecret: ""

# Merged over the config that the chart writes. Maps merge; lists replace.
extraConfig: {}

# With extraConfig.mcpServers, the text of their lock file: --set-file toolsLock=tools.lock.json
toolsLock: ""

clusterDomain: cluster.local
imagePullSecrets: []

# For every pod. None calls the Kubernetes API, so none gets its token.
serviceAccount:
  create: false
  # By default the release's name, or without `create` the namespace's default account.
  name: ""
  annotations: {}

# For the callers' listener. Have your controller pass streams on unbuffered, and wait minutes for them.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

gateway:
  # Build it from deploy/Dockerfile, and push it to a registry of yours.
  image: kvfence:0.1.0
  replicas: 2
  maxUnavailable: 1
  serviceType: ClusterIP
  serviceAnnotations: {}
  # A kubernetes.io/tls Secret for the callers' listener.
  tlsSecret: ""
  resources:
    requests: { cpu: "1", memory: 512Mi }
    # Covers limits.maxBufferedBytes and limits.maxRequests at their defaults.
    limits: { memory: 2Gi }
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  # Takes the place of `replicas`. `metrics` and `behavior` are a HorizontalPodAutoscaler's.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    metrics:
      - type: Resource
        resource: { name: cpu, target: { type: Utilization, averageUtilization: 60 } }
    behavior: {}
  # `engine` and `valkey` take all of the values from here on, too.
  podLabels: {}
  podAnnotations: {}
  # Any user but root. The group also owns the volumes. `auto` leaves either to the cluster, as OpenShift needs.
  runAsUser: 1000
  runAsGroup: 1000
  priorityClassName: ""
  runtimeClassName: ""
  # One with no securityContext gets the main container's: no privileges, and a read-only root.
  initContainers: []
  # One with no labelSelector counts this component's pods.
  topologySpreadConstraints:
    - { maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway }
  affinity: {}
  nodeSelector: {}
  tolerations: []

engine:
  # With false, give the models in extraConfig.
  enabled: true
  # Stock vLLM: for embeddings and rerank, and with plugin.enabled: false.
  image: vllm/vllm-openai:v0.36.0
  # Fences vLLM's caches, and makes the gateways require that.
  plugin:
    # With false, callers can evict each other's prompts, and no tenant has a floor.
    enabled: true
    # Required, since nobody publishes one. Build it from deploy/vllm.Dockerfile, and push it to a registry of yours.
    image: ""
    # The share of the KV cache that is kept between requests. Running requests have the rest.
    # At most 0.9. Empty means 0.5, or 0.25 with hostCacheGib.
    keptShare: ""
  # Each pod's second cache, in host memory, which the plugin fences too. It is added to the memory
  # in `resources`, and sizes /dev/shm.
  hostCacheGib: 0
  # What callers ask for, and what vLLM loads.
  name: chat
  model: Qwen/Qwen3-8B
  # Both parsers depend on the model. Without the second, reasoning arrives as part of the answer.
  args: [--enable-auto-tool-choice, --tool-call-parser=hermes, --reasoning-parser=qwen3]
  # null leaves the count to an autoscaler of yours, such as KEDA.
  replicas: 2
  # As the gateway's. Give it a metric that your cluster serves, such as vLLM's waiting requests.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    metrics: []
    # A pod that leaves takes its cache along, and a new one takes minutes to start.
    behavior:
      scaleDown:
        stabilizationWindowSeconds: 900
        policies: [{ type: Pods, value: 1, periodSeconds: 300 }]
  maxUnavailable: 1
  # How long a pod may take to download and load its model.
  startupSeconds: 1800
  # How long a departing pod keeps running, so that its streams can finish.
  drainSeconds: 120
  resources:
    requests: { cpu: "4", memory: 24Gi }
    limits: { nvidia.com/gpu: 1 }
  # A claim that keeps downloaded models. Without one, every new pod downloads its own.
  cacheClaim: ""
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  affinity: {}
  nodeSelector: {}
  tolerations:
    - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }

# Further deployments of vLLM. Each takes the values that it leaves out from `engine`, except `autoscaling`.
#   small: { model: Qwen/Qwen3-0.6B }                 another model, named small
#   acme: { name: chat, pool: acme, replicas: 1 }     replicas of chat for one tenant alone
#   embed: { model: Qwen/Qwen3-Embedding-0.6B, task: embeddings }
extraEngines: {}

# vLLM pods that something else runs, such as llm-d. The chart gives them headless Services, and
# closes them to all but the gateways, their picker, each other and `alsoFrom`. They get engine-key.
#   chat:                             what callers ask for, unless `name` says otherwise
#     model: Qwen/Qwen3-8B            what vLLM calls it
#     namespace: llm-d
#     plugin: required                or "off", for stock vLLM
#     decode: { matchLabels: { llm-d.ai/role: decode }, ports: [8000] }     the sidecar's ports
#     prefill: { matchLabels: { llm-d.ai/role: prefill }, ports: [8000] }   only for a split
#     alsoFrom: []                    NetworkPolicy peers, such as Prometheus
existingEngines: {}

# Endpoint pickers that you run, by the model's name. Only the gateways and `alsoFrom` can then reach
# one, on the URL's port, which must be its pods' too. It may reach that model's engines.
#   chat: { url: "grpc://epp.llm-d.svc:9002", namespace: llm-d, matchLabels: { app: epp }, alsoFrom: [] }
pickers: {}

valkey:
  # With false, the Secret's state-url names a server of yours.
  enabled: true
  image: valkey/valkey:9.1
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 512Mi }
  # Without it, usage lasts only as long as the pod.
  persistence:
    enabled: true
    size: 4Gi
    # By default, the cluster's.
    storageClass: ""
  podAnnotations: {}
  affinity: {}
  nodeSelector: {}
  tolerations: []

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the callers' listener. Empty admits everyone.
  callersFrom: []
  # Peers that may reach the admin listener. Empty admits nobody.
  adminFrom:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }
  # For each of extraConfig.mcpServers: its pods, which then only the gateways can reach.
  #   office: { namespace: tools, matchLabels: { app: office } }
  #   github: { external: true }          outside the cluster; keep its credential from agents
  mcpServers: {}
  # Pods that run agents. They can then reach only DNS, the callers' listener and `alsoTo`.
  #   coders: { namespace: dev, matchLabels: { app: agent }, alsoTo: [] }
  agents: {}

# Both need the Prometheus Operator.
monitoring:
  podMonitor: false
  # The text of a rules file: --set-file monitoring.rules=deploy/monitoring/alerts.yaml
  rules: ""
  # The labels by which your Prometheus selects them.
  labels: {}
