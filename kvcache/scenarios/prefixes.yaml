# An application's prefix borrows from wider audiences, is paid for by its tenant, and shows to nobody else.
blocks: 40
caps: { acme: 16, acme/app: 8, globex: 16 }
steps:
  - { register: all, prompt: PQR }
  - { register: app, by: acme/app, within: [all], prompt: PQab, hits: 2, pins: 4 }
  - { register: app, by: acme/app, within: [all], prompt: PQac, hits: 3, pins: 4 }
  # Another key computes and pays for its own copy.
  - { register: bot, by: acme/bot, within: [all], prompt: PQab, hits: 2, pins: 4 }
  - { send: acme/app/ann, prompt: PQabx, public: [all, app], hits: 4 }
  - { send: acme/app/ben, prompt: PQay, public: [all, app], hits: 3 }
  - { send: acme/app/ben, prompt: PQR, public: [all, app], hits: 3 }
  - { send: globex/zoe, prompt: PQab, public: [all], hits: 2 }
  # A tenant's prefixes take half of its cap at most. One that does not fit displaces nothing.
  - { register: app, by: acme/app, prompt: defg, hits: 0, pins: 0 }
  - { send: acme/app/cat, prompt: m, public: [all, app], hits: 0 }
  - { send: acme/app/cat, prompt: mn, public: [all, app], hits: 1 }
  # One that fits displaces the oldest idle blocks of its own end users.
  - register: app
    by: acme/app
    prompt: def
    hits: 0
    pins: 3
    evicts: [acme/app/ann PQabx, acme/app/ben PQay]
  # Dropping one frees only what no other uses.
  - { release: app, prompt: PQab, evicts: [app PQab] }
  - { renew: app, prompt: PQab, held: false }
  - { renew: app, prompt: PQac, held: true }
  - { send: acme/app/dan, prompt: PQac, public: [all, app], hits: 4 }
  - { release: app, prompt: def, evicts: [app d, app de, app def] }
  - { release: bot, prompt: PQab, evicts: [bot PQa, bot PQab] }
  # A purge unpins its tenant's prefixes, and one from before it cannot come back.
  - purge: acme
    revision: 1
    frees: 4
    evicts: [acme/app/cat m, acme/app/cat mn, app PQa, app PQac]
  - { renew: app, prompt: PQac, held: false }
  - { register: app, by: acme/app, within: [all], prompt: PQac, hits: 2, pins: 0 }
  - { register: new, by: acme/app, within: [all], prompt: PQac, revision: 1, hits: 2, pins: 4 }
  # When the wider prefix goes, only its borrowers still read its blocks, and they are not renewed.
  - { release: all, prompt: PQR, evicts: [public PQR] }
  - { send: acme/app/eve, prompt: PQac, public: [all, new], revision: 1, hits: 4 }
  - { send: globex/yan, prompt: P, public: [all], hits: 0 }
  - { renew: new, prompt: PQac, held: false }
