# Nobody else takes a reserve, even while it is empty. Outside one, a full cache keeps nothing new.
blocks: 8
reserves: { acme: 4, acme/alice: 3 }
steps:
  - { send: globex/zoe, prompt: abcdefgh, hits: 0 }
  - { send: globex/zoe, prompt: abcdefgh, hits: 4 }
  - { send: initech/pat, prompt: ab, hits: 0 }
  - { send: initech/pat, prompt: ab, hits: 0 }
  - { send: acme/bob, prompt: abc, hits: 0 }
  - { send: acme/bob, prompt: abc, hits: 1 }
  - { send: acme/alice, prompt: abc, hits: 0 }
  - { send: globex/zoe, prompt: xy, hits: 0, evicts: [globex/zoe abc, globex/zoe abcd] }
  - { send: acme/alice, prompt: abc, hits: 3 }
