# A reserve or a public prompt that comes after the cache has filled takes its room from the oldest
# blocks that no reserve covers. No request does.
blocks: 8
reserves: { acme: 2 }
steps:
  - { send: acme/alice, prompt: ab, hits: 0 }
  - { send: globex/zoe, prompt: abc, hits: 0 }
  - { send: initech/pat, prompt: abc, hits: 0 }
  - { send: umbrella/una, prompt: ab, hits: 0 }
  - { send: umbrella/una, prompt: ab, hits: 0 }
  # Alice's blocks are the oldest, and Zoe's last one is inside a reserve too.
  - reserves: { acme: 2, globex: 2, umbrella: 2 }
    evicts: [globex/zoe abc, initech/pat abc]
  - { send: umbrella/una, prompt: ab, hits: 0 }
  - { send: umbrella/una, prompt: ab, hits: 2 }
  # Blocks in use make way as they are released.
  - { start: initech/pat, prompt: ab, hits: 2 }
  - { reserves: { acme: 2, globex: 2, umbrella: 2, hooli: 1 } }
  - { finish: initech/pat, evicts: [initech/pat ab] }
  - { send: hooli/hal, prompt: a, hits: 0 }
  - { send: hooli/hal, prompt: a, hits: 1 }
  # A new user's reserve inside a full tenant comes from its colleagues.
  - reserves: { acme: 2, acme/bob: 1, globex: 2, umbrella: 2, hooli: 1 }
    evicts: [acme/alice ab]
  - { send: acme/bob, prompt: x, hits: 0 }
  - { send: acme/bob, prompt: x, hits: 1 }
  # The prompt takes the one block that is not reserved, and no more.
  - { register: p, prompt: PQ, evicts: [initech/pat a] }
  - { send: initech/pat, prompt: PQ, public: p, hits: 1 }
  - { send: globex/zoe, prompt: ab, hits: 2 }
