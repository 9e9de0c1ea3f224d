listen: 127.0.0.1:0
admin: { listen: "127.0.0.1:0", key: "${ADMIN_KEY}" }
state: ${FOLDER}/state
witness: ${FOLDER}/witness.json
logLevel: error
models:
  # The built-in worker and its real cache. This test model has a token for each byte, needs no
  # download, and writes random letters.
  chat: { engine: embedded, source: tiny, threads: 1 }
keys:
  # One key for the whole application. Its requests name their end users.
  - { key: "${HELPDESK_KEY}", tenant: acme, user: helpdesk }
  - { key: "${WIKI_KEY}", tenant: acme, user: wiki }
