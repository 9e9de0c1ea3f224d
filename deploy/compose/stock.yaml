# Runs the makers' vLLM without the plugin, where callers can evict each other's prompts:
#   docker compose -f compose.yaml -f stock.yaml up --build --wait
services:
  gateway:
    environment:
      PLUGIN: "off"

  vllm:
    image: vllm/vllm-openai:v0.35.0
    build: !reset null
    pull_policy: missing
    entrypoint: [vllm, serve]
    environment:
      VLLM_PLUGINS: !reset null
      KVFENCE_KEPT_SHARE: !reset null
