# Runs the makers' vLLM without the plugin, where callers can evict each other's prompts:
#   docker compose -f compose.yaml -f stock.yaml up --build --wait
services:
  gateway:
    environment:
      PLUGIN: "off"

  vllm:
    image: vllm/vllm-openai:v0.36.0
    build: !reset null
    pull_policy: missing
    command:
      - ${MODEL:-Qwen/Qwen3-8B}
      - --port=8000
      - --enable-prompt-tokens-details
      - --enable-scale-out
      - --enable-auto-tool-choice
      - --tool-call-parser=${TOOL_CALL_PARSER:-hermes}
      - --reasoning-parser=${REASONING_PARSER:-qwen3}
      # The default backend keeps one cache of schemas for all, so the gateway would refuse them.
      - --structured-outputs-config.backend=guidance
    # Compose has no way to refuse a variable, but it stops at a size that it cannot read, and quotes it.
    shm_size: ${HOST_CACHE_GIB:+stock vLLM cannot fence host memory, so unset HOST_CACHE_GIB; }8gb
    entrypoint: [vllm, serve]
    environment:
      VLLM_ENFORCE_STRICT_TOOL_CALLING: "0"
      VLLM_PLUGINS: !reset null
      KVFENCE_KEPT_SHARE: !reset null
