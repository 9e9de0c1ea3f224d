# One gateway, one vLLM with the plugin on one GPU, Valkey and Prometheus.
# docs/operate/deploy.md shows how to write .env.
name: kvfence

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *service
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    init: true
    read_only: true
    tmpfs: [/tmp]
    environment:
      MODEL: ${MODEL:-Qwen/Qwen3-8B}
      PLUGIN: required
      KVFENCE_SECRET: ${KVFENCE_SECRET:?set it in .env}
      KVFENCE_ADMIN_KEY: ${KVFENCE_ADMIN_KEY:?set it in .env}
      VLLM_API_KEY: ${VLLM_API_KEY:?set it in .env}
      VALKEY_PASSWORD: ${VALKEY_PASSWORD:?set it in .env}
      ALICE_KEY: ${ALICE_KEY:?set it in .env}
    # The folder, because a mounted file goes stale when an editor replaces it.
    volumes: ["./gateway:/etc/kvfence:ro"]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    networks: [default, engines, state]
    depends_on: [valkey, vllm]
    # Longer than limits.drainTimeoutMs.
    stop_grace_period: 30s
    healthcheck:
      test:
        - CMD
        - node
        - --eval
        - 'fetch("http://127.0.0.1:8080/readyz").then(({ ok }) => process.exit(ok ? 0 : 1))'
      interval: 10s
      start_period: 30m

  # No published port: vLLM's key does not guard every route that runs the model.
  vllm:
    <<: *service
    image: kvfence-vllm:0.1.0
    build: { context: ../.., dockerfile: deploy/vllm.Dockerfile }
    # Nobody publishes this image, so one of that name in a registry would be a stranger's.
    pull_policy: build
    entrypoint: [vllm, serve, --scheduler-cls=kvfence_vllm.scheduler.FencedScheduler]
    command:
      - ${MODEL:-Qwen/Qwen3-8B}
      - --port=8000
      - --enable-prompt-tokens-details
      - --enable-scale-out
      - --enable-auto-tool-choice
      - --tool-call-parser=${TOOL_CALL_PARSER:-hermes}
      # Without it, the reasoning arrives as part of the answer. "none" switches it off.
      - --reasoning-parser=${REASONING_PARSER:-qwen3}
      - --kv-offloading-size=${HOST_CACHE_GIB:-None}
    environment:
      VLLM_API_KEY: ${VLLM_API_KEY:?set it in .env}
      HF_TOKEN: ${HF_TOKEN:-}
      VLLM_NO_USAGE_STATS: "1"
      VLLM_PLUGINS: kvfence
      KVFENCE_KEPT_SHARE: ${KVFENCE_KEPT_SHARE:-}
    # The cache in host memory lives here. Compose cannot add, so a fraction is appended as spare room.
    shm_size: ${HOST_CACHE_GIB:-8}${HOST_CACHE_GIB:+.875}gb
    volumes: ["models:/root/.cache"]
    networks: [engines]
    deploy:
      resources:
        reservations:
          memory: ${HOST_CACHE_GIB:-0}gb
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  valkey:
    <<: *service
    image: valkey/valkey:9.1
    user: valkey
    read_only: true
    command:
      [
        valkey-server,
        --appendonly,
        "yes",
        --save,
        "",
        --requirepass,
        "${VALKEY_PASSWORD:?set it in .env}",
      ]
    volumes: ["state:/data"]
    networks: [state]

  # Its pages need no key, and hit counts tell what callers sent, so it stays on loopback.
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus
    secrets: [admin_key]
    ports: ["127.0.0.1:9090:9090"]

networks:
  # Not internal, because vLLM downloads its model.
  engines: {}
  state: { internal: true }

volumes:
  models: {}
  metrics: {}
  state: {}

secrets:
  admin_key: { environment: KVFENCE_ADMIN_KEY }
