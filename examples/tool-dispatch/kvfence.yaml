# The gateway dispatches the tools. A private document comes back as a handle, which only a reader
# looks behind, and a person must approve any mail that could carry it out.
admin: { key: "${ADMIN_KEY}" }
models:
  planner: { engine: vllm, urls: [http://127.0.0.1:8000], recipient: inhouse }
  reader: { engine: vllm, urls: [http://127.0.0.1:8000], recipient: inhouse, role: reader }
mcpServers:
  office:
    url: http://127.0.0.1:9000/mcp
    headers: { Authorization: "Bearer ${OFFICE_TOKEN}" }
mcp:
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
      office__book: { recipient: inhouse, accepts: any, returns: {} }
      office__send:
        {
          recipient: client,
          accepts: any,
          returns: {},
          handleArguments: [body],
          waivable: [release],
        }
      kvfence__ask: { recipient: inhouse, accepts: any, returns: {} }
  officer:
    approves: { tools: [office__send], waives: [release] }
keys:
  - { key: "${AGENT_KEY}", tenant: acme, user: alice, policy: agent }
  - { key: "${KVFENCE_APPROVER_KEY}", tenant: acme, user: carol, policy: officer }
