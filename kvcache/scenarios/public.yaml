# A request reads as many public blocks as equal its own, and never writes one.
blocks: 10
steps:
  - { register: p, prompt: PQR }
  - { send: acme/alice, prompt: PQRa, public: p, hits: 3 }
  - { send: acme/alice, prompt: PQRa, public: p, hits: 4 }
  - { send: acme/bob, prompt: PQRa, public: p, hits: 3 }
  - { send: acme/bob, prompt: PxR, public: p, hits: 1 }
  - { send: acme/carol, prompt: PxR, public: p, hits: 1 }
  # Without the partition, the same text is private.
  - { send: globex/zoe, prompt: PQ, hits: 0 }
  - { send: globex/zoe, prompt: PQ, hits: 1 }
  # Public blocks outlast idle ones.
  - wait: 600
    evicts:
      - acme/alice PQRa
      - acme/bob PQRa
      - acme/bob Px
      - acme/bob PxR
      - acme/carol Px
      - acme/carol PxR
      - globex/zoe P
  - { send: acme/alice, prompt: PQRa, public: p, hits: 3 }
