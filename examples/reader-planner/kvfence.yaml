listen: 127.0.0.1:8080
models:
  smol: { engine: embedded, source: HuggingFaceTB/SmolLM2-135M-Instruct }
policies:
  reading:
    maxOutputTokens: 128
    reader: { maxStringLength: 40 }
keys:
  - { key: "${READER_KEY}", tenant: acme, user: alice, role: reader, policy: reading }
  - { key: "${PLANNER_KEY}", tenant: acme, user: alice, role: planner }
