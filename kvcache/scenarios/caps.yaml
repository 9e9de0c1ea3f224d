# A party fills its caps, and then gives up its own oldest blocks, tail first.
blocks: 12
caps: { acme: 6, acme/alice: 4 }
steps:
  - { send: acme/alice, prompt: abc, hits: 0 }
  - { send: acme/alice, prompt: abc, hits: 3 }
  - { send: acme/alice, prompt: de, hits: 0, evicts: [acme/alice abc] }
  # A new session gains no room.
  - { send: "acme/alice#2", prompt: ab, hits: 0, evicts: [acme/alice a, acme/alice ab] }
  # Bob gets only what the tenant's cap leaves, and takes nothing from Alice.
  - { send: acme/bob, prompt: defg, hits: 0 }
  - { send: acme/bob, prompt: defg, hits: 2 }
  - { send: acme/alice, prompt: de, hits: 2 }
  # Blocks in use are not given up.
  - { start: acme/bob, prompt: de, hits: 2 }
  - { send: "acme/bob#2", prompt: x, hits: 0 }
  - { finish: acme/bob }
  - { send: "acme/bob#2", prompt: x, hits: 0, evicts: [acme/bob de] }
