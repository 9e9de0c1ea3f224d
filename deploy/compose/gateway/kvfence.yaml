# yaml-language-server: $schema=../../../kvfence.schema.json
listen: 0.0.0.0:8080
admin: { listen: 0.0.0.0:8081, key: "${KVFENCE_ADMIN_KEY}" }
secret: ${KVFENCE_SECRET}
state: redis://:${VALKEY_PASSWORD}@valkey:6379
models:
  chat:
    engine: vllm
    urls: [{ url: "http://vllm:8000", dns: true }]
    plugin: ${PLUGIN}
    upstreamModel: ${MODEL}
    apiKey: ${VLLM_API_KEY}
keys:
  - { key: "${ALICE_KEY}", tenant: acme, user: alice }
