listen: 127.0.0.1:0
admin: { listen: "127.0.0.1:0", key: "${ADMIN_KEY}" }
state: ${FOLDER}/state
witness: ${FOLDER}/witness.json
logLevel: error
models:
  # The scripted model has no cache to probe.
  reader:
    engine: openai
    urls: ["${MODEL_URL}"]
    cache: none
    verify: false
    role: reader
    recipient: inhouse
mcpServers:
  office:
    url: ${OFFICE_URL}
    headers: { Authorization: "Bearer ${OFFICE_TOKEN}" }
mcp:
  lockFile: ${FOLDER}/tools.lock.json
  # So that this script can go on to be the approver. By default, a held call waits 45 seconds.
  approvalWaitMs: 0
  reader:
    model: reader
    schemas:
      weekday:
        type: object
        properties: { day: { enum: [Monday, Tuesday, Wednesday, Thursday, Friday] } }
        required: [day]
policies:
  agent:
    tools:
      office__read:
        recipient: inhouse
        accepts: any
        returns: { sources: [files], readers: [inhouse] }
        handle: { tools: ["*"] }
      office__search: { recipient: web, accepts: any, returns: { sources: [web] } }
      office__send: { recipient: client, accepts: any, returns: {}, waivable: [release] }
      kvfence__ask: { recipient: inhouse, accepts: any, returns: {} }
  officer:
    approves: { tools: [office__send], waives: [release] }
keys:
  - { key: "${AGENT_KEY}", tenant: acme, user: alice, policy: agent }
  - { key: "${KVFENCE_APPROVER_KEY}", tenant: acme, user: carol, policy: officer }
