blocks: 10
steps:
  - { send: acme/alice, prompt: ab, hits: 0 }
  - { wait: 400 }
  # A hit renews only the blocks that it reads.
  - { send: acme/alice, prompt: a, hits: 1 }
  - { wait: 200, evicts: [acme/alice ab] }
  - { send: globex/zoe, prompt: ab, hits: 0 }
  # A request in flight keeps its blocks until it ends.
  - { start: acme/bob, prompt: xy, hits: 0 }
  - { purge: acme, revision: 1, frees: 3, evicts: [acme/alice a] }
  - { finish: acme/bob, evicts: [acme/bob x, acme/bob xy] }
  # One that began before the purge, and arrives after it, leaves nothing.
  - { send: acme/alice, prompt: ab, hits: 0 }
  - { send: acme/alice, prompt: ab, hits: 0 }
  - { send: "acme/alice#new", prompt: ab, revision: 1, hits: 0 }
  - { send: "acme/alice#new", prompt: ab, revision: 1, hits: 2 }
  - { send: globex/zoe, prompt: ab, hits: 2 }
