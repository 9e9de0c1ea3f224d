# Keeps what Claude Code, Codex or opencode has read in a project away from the web.
models:
  coder:
    engine: vllm
    urls: [http://127.0.0.1:8000]
    aliases: ["claude-*"]
    recipient: inhouse
keys:
  - { key: "${ALICE_KEY}", tenant: acme, user: alice, policy: coding }
policies:
  coding:
    endUsers: ignore
    onReject: retry
    tools:
      # A shell is `inhouse` only in a sandbox that has no network.
      Bash: &project
        recipient: inhouse
        accepts: any
        returns: { sources: [project], readers: [inhouse] }
      "*_search": &web
        recipient: web
        accepts: any
        returns: { sources: [web] }
      # A sub-agent shares its session's label, so its answer adds nothing.
      Agent: &plain
        recipient: inhouse
        accepts: any
        returns: {}

      # The rest of Claude Code's
      Read: *project
      Edit: *project
      Write: *project
      Glob: *project
      Grep: *project
      WebFetch: *web
      ToolSearch: *plain

      # Codex's
      exec_command: *project
      write_stdin: *project
      apply_patch: *project
      view_image: *project
      "multi_agent_*": *plain

      # opencode's
      bash: *project
      read: *project
      edit: *project
      write: *project
      glob: *project
      grep: *project
      webfetch: *web
      task: *plain
      todowrite: *plain
