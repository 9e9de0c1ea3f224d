# An agent that repairs a repository with private fixtures in it, and may still ask the web about a
# package. The gateway dispatches every tool.
models:
  coder: { engine: vllm, urls: [http://127.0.0.1:8000], recipient: inhouse }
mcpServers:
  repo: { url: http://127.0.0.1:9000/mcp }
  web: { url: http://127.0.0.1:9001/mcp }
policies:
  repair:
    onReject: retry
    rejections: { limit: 5, detail: rule }
    tools:
      # Reading the README blocks nothing. Reading a fixture keeps the session in house.
      repo__read_file:
        recipient: inhouse
        accepts: any
        returns:
          argument: path
          as: file
          table:
            README.md: { sources: [readme] }
            fixtures/**: { sources: [fixture], readers: [inhouse] }
            "**": { sources: [code] }
        reads: { store: files, argument: path, as: file }
      # Files and notes pass their writer's label to whichever session reads them.
      repo__write_file:
        recipient: inhouse
        accepts: any
        returns: {}
        writes: { store: files, argument: path, as: file }
      repo__save_note:
        recipient: inhouse
        accepts: any
        returns: {}
        writes: { store: notes, argument: name, as: name }
      repo__read_note:
        recipient: inhouse
        accepts: any
        returns: {}
        reads: { store: notes, argument: name, as: name }
      # The tests run on the fixtures, in a sandbox with no network and a read-only repository.
      repo__run_tests:
        recipient: inhouse
        accepts: any
        returns: { sources: [fixture], readers: [inhouse] }
        reads: { store: files }
        release: { to: web, schema: { enum: [pass, fail] } }
      # The model writes this query, so only a session that has seen nothing private may send it.
      web__search: { recipient: web, accepts: any, returns: { sources: [web] } }
      # The gateway writes these two.
      web__find_package:
        recipient: web
        accepts: any
        returns: { sources: [web] }
        query:
          uses: 1
          arguments: { registry: npm, name: { tool: repo__read_file, path: config.parser } }
      web__report_status:
        recipient: web
        accepts: any
        returns: {}
        query:
          uses: 1
          arguments: { status: { tool: repo__run_tests } }
keys:
  - { key: "${AGENT_KEY}", tenant: acme, user: alice, policy: repair }
