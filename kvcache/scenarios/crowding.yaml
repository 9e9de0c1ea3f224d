# Where others leave a party little room, its blocks beyond any reserve expire in a tenth of the time.
blocks: 14
reserves: { bank: 2, shop: 2 }
caps: { acme: 8, bank: 2 }
steps:
  - { send: acme/alice, prompt: abcdefg, hits: 0 }
  # The shop finds the cache crowded. So would the bank, but it stays inside its reserve.
  - { send: shop/sam, prompt: abcde, hits: 0 }
  - { send: bank/bea, prompt: ab, hits: 0 }
  - { wait: 59 }
  # A hit renews what it reads, and the rest goes on time.
  - { send: shop/sam, prompt: abcd, hits: 4 }
  - { wait: 1, evicts: [shop/sam abcde] }
  # The reserve keeps the head. Alice's time was settled before the others came.
  - { wait: 59, evicts: [shop/sam abc, shop/sam abcd] }
  - { send: bank/bea, prompt: ab, hits: 2 }
  # A newcomer gets the room.
  - { send: globex/zoe, prompt: xyz, hits: 0 }
  - { send: globex/zoe, prompt: xyz, hits: 3 }
  # Alice is crowded now. Her older blocks go too, since they are of no use without this one.
  - { send: acme/alice, prompt: a, hits: 1 }
  - wait: 60
    evicts:
      - acme/alice a
      - acme/alice ab
      - acme/alice abc
      - acme/alice abcd
      - acme/alice abcde
      - acme/alice abcdef
      - acme/alice abcdefg
      - globex/zoe x
      - globex/zoe xy
      - globex/zoe xyz
  # A party that fills the room by itself is not crowded.
  - { send: globex/zoe, prompt: abcdefghij, hits: 0 }
  - { wait: 300 }
  - { send: globex/zoe, prompt: abcdefghij, hits: 10 }
  - { send: shop/sam, prompt: ab, hits: 2 }
