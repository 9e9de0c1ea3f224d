# The agent runs its own tools, and its runtime labels their results.
models:
  planner: { engine: vllm, urls: [http://127.0.0.1:8000], recipient: inhouse }
policies:
  guarded:
    requireLabels: true
    tools:
      read_file: { recipient: inhouse, accepts: any }
      read_fixture: { recipient: inhouse, accepts: any }
      search: { recipient: web, accepts: any }
      report:
        accepts: any
        recipient: { argument: to, as: email, table: { acme.example: reviewer, "*": web } }
keys:
  - { key: "${ALICE_KEY}", tenant: acme, user: alice, policy: guarded }
