listen: 127.0.0.1:0
secret: ${SECRET}
state: ${STATE}
logLevel: error
models:
  # The scripted model has no cache to probe.
  planner:
    &model {
      engine: openai,
      urls: ["${MODEL_URL}"],
      cache: none,
      verify: false,
      recipient: inhouse,
    }
  reader: { <<: *model, role: reader }
policies:
  guarded:
    requireLabels: true
    tools:
      read_fixture: { recipient: inhouse, accepts: any }
      search: { recipient: web, accepts: any }
      report: { recipient: reviewer, accepts: any }
keys:
  - { key: "${OPEN_KEY}", tenant: acme, user: alice }
  - { key: "${GUARDED_KEY}", tenant: acme, user: bob, policy: guarded }
