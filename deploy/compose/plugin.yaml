# Fences vLLM's cache with the plugin: docker compose -f compose.yaml -f plugin.yaml up --build --wait
services:
  gateway:
    environment:
      PLUGIN: required

  vllm:
    image: kvfence-vllm:0.1.0
    build: { context: ../.., dockerfile: deploy/vllm.Dockerfile }
    entrypoint: [vllm, serve, --scheduler-cls=kvfence_vllm.scheduler.FencedScheduler]
    environment:
      VLLM_PLUGINS: kvfence
      KVFENCE_KEPT_SHARE: ${KVFENCE_KEPT_SHARE:-0.25}
