# Random steps, with the outcomes that kvcache/ gave.
blocks: 24
caps: { a: 12, a/u: 7, a/u/e: 3, b: 9 }
reserves: { a: 6, a/v: 4, c/u: 3 }
steps:
  - { register: p, prompt: PQR }
  - { send: b/v, prompt: PQRx, public: p, hits: 3 }
  - { wait: 40 }
  - { send: a/u, prompt: xxx, hits: 0 }
  - { send: b/u, prompt: xx, hits: 0 }
  - { send: c/u, prompt: Pxx, public: p, hits: 1 }
  - { wait: 40 }
  - { send: b/v, prompt: xxz, hits: 0 }
  - { send: b/v, prompt: Pxxxx, public: p, hits: 1, evicts: [b/v PQRx] }
  - { send: a/w, prompt: xxxx, hits: 0 }
  - { start: b/v, prompt: xz, hits: 1, evicts: [b/v xxz] }
  - { send: b/v, prompt: PQRxxx, public: p, hits: 3, evicts: [b/v Pxxx, b/v Pxxxx, b/v xx] }
  - { send: a/v, prompt: xxxz, hits: 0 }
  - { send: a/u, prompt: xxxx, hits: 3 }
  - { send: c/u, prompt: PQRxxzx, public: p, hits: 3, evicts: [c/u Px, c/u Pxx] }
  - { send: a/v, prompt: x, hits: 1 }
  - { finish: b/v }
  - { send: a/v, prompt: xxx, hits: 3 }
  - { send: b/v, prompt: PQRx, public: p, hits: 4 }
  - { send: a/w, prompt: xxz, hits: 2 }
  - { send: c/u, prompt: xx, hits: 0, evicts: [c/u PQRxx, c/u PQRxxz] }
  - { send: a/u/e, prompt: PQRz, public: p, hits: 3 }
  - { send: a/u/e, prompt: xzx, hits: 0 }
  - { send: a/w, prompt: x, hits: 1 }
  - { start: a/u/e, prompt: Pz, public: p, hits: 1 }
  - { send: a/u, prompt: Pxz, public: p, hits: 1, evicts: [a/u xx, a/u xxx] }
  - { send: b/v, prompt: x, hits: 1 }
  - { send: b/u, prompt: xx, hits: 2 }
  - { send: a/u/e, prompt: x, hits: 0 }
  - { send: a/v, prompt: PQRxzx, public: p, hits: 3, evicts: [a/v xx, a/v xxx, a/v xxxz] }
  - { finish: a/u/e }
  - { send: c/u, prompt: PQRxx, public: p, hits: 4, evicts: [c/u xx] }
  - { send: a/u, prompt: xxz, hits: 1, evicts: [a/u Px, a/u Pxz] }
  - { send: a/u/e, prompt: x, hits: 0 }
  - { send: c/u, prompt: Pxx, public: p, hits: 1, evicts: [c/u PQRxx, c/u x] }
  - {
      send: a/v,
      prompt: Pxxzx,
      public: p,
      hits: 1,
      evicts: [a/v PQRx, a/v PQRxz, a/v PQRxzx, a/v x],
    }
  - { send: b/v, prompt: xxz, hits: 1, evicts: [b/v Px, b/v Pxx] }
  - {
      wait: 250,
      evicts:
        [
          a/u xxz,
          a/w x,
          a/w xx,
          b/u x,
          b/u xx,
          b/v PQRx,
          b/v PQRxx,
          b/v PQRxxx,
          b/v x,
          b/v xx,
          b/v xxz,
          b/v xz,
        ],
    }
  - { send: a/w, prompt: Pzz, public: p, hits: 1 }
  - { send: a/u/e, prompt: zzx, hits: 0 }
  - { send: b/v, prompt: xxx, hits: 0 }
  - { send: a/u, prompt: PQRxzxx, public: p, hits: 3, evicts: [a/u x, a/u xx] }
  - { send: b/v, prompt: x, hits: 1 }
  - { start: a/u/e, prompt: zxxx, hits: 1, evicts: [a/u/e zz, a/u/e zzx] }
  - { send: c/u, prompt: x, hits: 0 }
  - { send: a/u/e, prompt: x, hits: 0 }
  - { send: b/u, prompt: PQRx, public: p, hits: 3 }
  - { send: b/u, prompt: x, hits: 0 }
  - {
      wait: 250,
      evicts:
        [
          a/u PQRx,
          a/u PQRxz,
          a/u PQRxzx,
          a/w Pz,
          a/w Pzz,
          b/u PQRx,
          b/u x,
          b/v x,
          b/v xx,
          b/v xxx,
          c/u PQRx,
        ],
    }
  - { finish: a/u/e }
  - { send: b/v, prompt: Pxxx, public: p, hits: 1 }
  - { send: a/u, prompt: xz, hits: 0 }
  - { send: a/u/e, prompt: zx, hits: 2 }
  - { send: c/u, prompt: PQRzzzx, public: p, hits: 3 }
  - { send: c/u, prompt: Px, public: p, hits: 2 }
  - { send: c/u, prompt: xxx, hits: 1 }
  - { start: a/w, prompt: xzxx, hits: 0 }
  - { send: a/v, prompt: xzx, hits: 0, evicts: [a/v Pxx, a/v Pxxz, a/v Pxxzx] }
  - { send: b/v, prompt: PQRxxxx, public: p, hits: 3, evicts: [b/v Px, b/v Pxx, b/v Pxxx] }
  - { send: a/w, prompt: xxx, hits: 0 }
  - { send: b/u, prompt: xx, hits: 0 }
  - { send: a/u/e, prompt: xxxx, hits: 0, evicts: [a/u/e z, a/u/e zx, a/u/e zxx] }
  - { finish: a/w }
  - { send: a/u, prompt: xxx, hits: 1, evicts: [a/u xz] }
  - { send: a/u/e, prompt: xxx, hits: 3 }
  - { send: c/u, prompt: xxzx, hits: 2, evicts: [c/u PQRzzzx, c/u Pxx] }
  - { send: b/u, prompt: PQRzx, public: p, hits: 3 }
  - { send: a/w, prompt: xxxz, hits: 0 }
  - { send: a/u/e, prompt: xzxx, hits: 1, evicts: [a/u/e xx, a/u/e xxx] }
  - { start: c/u, prompt: xxx, hits: 3 }
  - { send: a/w, prompt: xxx, hits: 0 }
  - { send: c/u, prompt: x, hits: 1 }
  - { send: b/u, prompt: xx, hits: 0 }
  - { send: a/u/e, prompt: xx, hits: 1, evicts: [a/u/e xzx] }
  - { send: a/v, prompt: xzxx, hits: 3, evicts: [a/v Px] }
  - { finish: c/u }
  - { send: a/u, prompt: xzxx, hits: 1, evicts: [a/u xx] }
  - { send: a/v, prompt: PQRzxz, public: p, hits: 3, evicts: [a/v xz, a/v xzx, a/v xzxx] }
  - { send: a/u/e, prompt: xxxz, hits: 2, evicts: [a/u/e xz] }
  - { send: c/u, prompt: xz, hits: 1, evicts: [c/u PQRzzz] }
  - { start: a/v, prompt: x, hits: 1 }
  - { send: b/v, prompt: Pzx, public: p, hits: 1, evicts: [b/v PQRxx, b/v PQRxxx] }
  - { wait: 40 }
  - { send: a/u, prompt: PQRx, public: p, hits: 3, evicts: [a/u xz] }
  - { send: a/u, prompt: PQRzx, public: p, hits: 3, evicts: [a/u PQRx, a/u x] }
  - { send: b/u, prompt: x, hits: 0 }
  - { finish: a/v }
  - { send: a/u/e, prompt: Px, public: p, hits: 1, evicts: [a/u/e xxx] }
  - { send: b/u, prompt: PQRz, public: p, hits: 3 }
  - { send: a/w, prompt: zxx, hits: 0 }
  - { send: a/w, prompt: PQRxzx, public: p, hits: 3 }
  - { send: a/w, prompt: PQRx, public: p, hits: 3 }
  - {
      wait: 250,
      evicts:
        [
          a/u PQRz,
          a/u PQRzx,
          b/v PQRx,
          b/v Pz,
          b/v Pzx,
          c/u PQRz,
          c/u PQRzz,
          c/u Px,
          c/u xxx,
          c/u xxz,
          c/u xxzx,
        ],
    }
  - { send: a/w, prompt: xx, hits: 0 }
  - { send: c/u, prompt: PQRxxx, public: p, hits: 3 }
  - { send: a/w, prompt: xxx, hits: 2 }
  - { send: a/u/e, prompt: PQRzx, public: p, hits: 3, evicts: [a/u/e x, a/u/e xx] }
  - { wait: 250, evicts: [a/w x, a/w xx, a/w xxx] }
  - { start: b/u, prompt: PQRxz, public: p, hits: 3 }
  - { send: a/u/e, prompt: zxxx, hits: 0, evicts: [a/u/e PQRz, a/u/e PQRzx, a/u/e Px] }
  - { send: c/u, prompt: zz, hits: 0 }
  - { send: a/w, prompt: PQRzx, public: p, hits: 3 }
  - {
      purge: a,
      revision: 1,
      frees: 9,
      evicts:
        [a/u/e z, a/u/e zx, a/u/e zxx, a/v PQRz, a/v PQRzx, a/v PQRzxz, a/v x, a/w PQRz, a/w PQRzx],
    }
  - { send: a/w#1, prompt: PQRxz, public: p, revision: 1, hits: 3 }
  - { finish: b/u }
  - {
      purge: c,
      revision: 2,
      frees: 8,
      evicts: [c/u PQRx, c/u PQRxx, c/u PQRxxx, c/u x, c/u xx, c/u xz, c/u z, c/u zz],
    }
  - { send: b/u, prompt: PQRxz, public: p, hits: 5 }
  - { send: c/u#2, prompt: PQRx, public: p, revision: 2, hits: 3 }
  - { send: a/v#1, prompt: PQRxx, public: p, revision: 1, hits: 3 }
  - { start: a/v#1, prompt: Pzxxx, public: p, revision: 1, hits: 1 }
  - { send: a/u#1, prompt: Pzz, public: p, revision: 1, hits: 1 }
  - { send: c/u#2, prompt: z, revision: 2, hits: 0 }
  - { send: a/v#1, prompt: PQRzzx, public: p, revision: 1, hits: 3, evicts: [a/v#1 PQRxx] }
  - { send: b/v, prompt: Pxzxx, public: p, hits: 1 }
  - { send: a/w#1, prompt: xx, revision: 1, hits: 0, evicts: [a/w#1 PQRx, a/w#1 PQRxz] }
  - { finish: a/v#1 }
  - { send: a/u#1, prompt: PQRx, public: p, revision: 1, hits: 3, evicts: [a/u#1 Pzz] }
  - { start: b/u, prompt: PQRz, public: p, hits: 3, evicts: [b/u PQRxz] }
  - { purge: b, revision: 3, frees: 6, evicts: [b/u PQRx, b/v Px, b/v Pxz, b/v Pxzx, b/v Pxzxx] }
  - { wait: 40 }
  - { send: a/v#1, prompt: x, revision: 1, hits: 0, evicts: [a/v#1 PQRx] }
  - { send: a/v#1, prompt: Pzxxx, public: p, revision: 1, hits: 5 }
  - { send: a/v#1, prompt: xx, revision: 1, hits: 1, evicts: [a/v#1 PQRzzx] }
  - { finish: b/u, evicts: [b/u PQRz] }
  - { start: a/u/e#1, prompt: PQRzzxx, public: p, revision: 1, hits: 3 }
  - { send: a/w#1, prompt: x, revision: 1, hits: 1 }
  - { send: b/v#3, prompt: Pxxx, public: p, revision: 3, hits: 1 }
  - { send: c/u#2, prompt: xxx, revision: 2, hits: 0 }
  - { send: a/w#1, prompt: zx, revision: 1, hits: 0, evicts: [a/w#1 x, a/w#1 xx] }
  - { purge: c, revision: 4, frees: 5, evicts: [c/u#2 PQRx, c/u#2 x, c/u#2 xx, c/u#2 xxx, c/u#2 z] }
  - { finish: a/u/e#1 }
  - { send: a/v#1, prompt: x, revision: 1, hits: 1 }
  - {
      send: a/v#1,
      prompt: PQRxx,
      public: p,
      revision: 1,
      hits: 3,
      evicts: [a/v#1 PQRz, a/v#1 PQRzz],
    }
  - { send: a/u#1, prompt: PQRxxx, public: p, revision: 1, hits: 4, evicts: [a/u#1 Pz] }
  - {
      send: a/v#1,
      prompt: PQRxzzz,
      public: p,
      revision: 1,
      hits: 4,
      evicts: [a/v#1 Pzx, a/v#1 Pzxx, a/v#1 Pzxxx],
    }
  - { send: c/u#4, prompt: PQRxzx, public: p, revision: 4, hits: 3 }
  - {
      purge: a,
      revision: 5,
      frees: 12,
      evicts:
        [
          a/u#1 PQRx,
          a/u#1 PQRxx,
          a/v#1 PQRx,
          a/v#1 PQRxx,
          a/v#1 PQRxz,
          a/v#1 PQRxzz,
          a/v#1 PQRxzzz,
          a/v#1 Pz,
          a/v#1 x,
          a/v#1 xx,
          a/w#1 z,
          a/w#1 zx,
        ],
    }
  - { send: a/u#5, prompt: x, revision: 5, hits: 0 }
  - { send: a/w#5, prompt: xxx, revision: 5, hits: 0 }
  - { send: c/u#4, prompt: Pzxx, public: p, revision: 4, hits: 1 }
  - { send: a/v#5, prompt: x, revision: 5, hits: 0 }
  - { send: a/v#5, prompt: Pxxzx, public: p, revision: 5, hits: 1 }
  - { wait: 40 }
  - { send: a/u/e#5, prompt: PQRxz, public: p, revision: 5, hits: 3 }
  - { start: a/w#5, prompt: PQRxxz, public: p, revision: 5, hits: 3, evicts: [a/w#5 xx, a/w#5 xxx] }
  - { send: a/u/e#5, prompt: x, revision: 5, hits: 0, evicts: [a/u/e#5 PQRxz] }
  - { send: a/u/e#5, prompt: PQRxzxx, public: p, revision: 5, hits: 4, evicts: [a/u/e#5 x] }
  - {
      send: c/u#4,
      prompt: xxxx,
      revision: 4,
      hits: 0,
      evicts: [c/u#4 PQRx, c/u#4 PQRxz, c/u#4 PQRxzx, c/u#4 Pzxx],
    }
  - { send: a/w#5, prompt: PQRxxxx, public: p, revision: 5, hits: 5, evicts: [a/w#5 x] }
  - { send: a/u/e#5, prompt: x, revision: 5, hits: 0, evicts: [a/u/e#5 PQRxz] }
  - { finish: a/w#5 }
  - { send: a/v#5, prompt: Pzx, public: p, revision: 5, hits: 1, evicts: [a/v#5 Pxxzx, a/v#5 x] }
  - { send: a/u/e#5, prompt: x, revision: 5, hits: 1 }
  - { send: a/v#5, prompt: Px, public: p, revision: 5, hits: 2 }
  - { send: a/u/e#5, prompt: xx, revision: 5, hits: 1, evicts: [a/u/e#5 PQRx] }
  - { start: a/u#5, prompt: PQRxxxx, public: p, revision: 5, hits: 3, evicts: [a/u#5 x] }
  - { send: b/u#3, prompt: xz, revision: 3, hits: 0 }
  - {
      wait: 250,
      evicts:
        [
          a/u/e#5 xx,
          a/v#5 Pxxz,
          a/w#5 PQRx,
          a/w#5 PQRxx,
          a/w#5 PQRxxx,
          a/w#5 PQRxxz,
          b/v#3 Px,
          b/v#3 Pxx,
          b/v#3 Pxxx,
          c/u#4 Pz,
          c/u#4 Pzx,
          c/u#4 xxxx,
        ],
    }
  - { send: b/v#3, prompt: xz, revision: 3, hits: 0 }
  - { purge: c, revision: 6, frees: 3, evicts: [c/u#4 x, c/u#4 xx, c/u#4 xxx] }
  - { wait: 250 }
  - { finish: a/u#5 }
  - { send: b/u#3, prompt: x, revision: 3, hits: 0 }
  - { send: a/u#5, prompt: xxzx, revision: 5, hits: 0 }
  - { send: b/v#3, prompt: zzzx, revision: 3, hits: 0 }
  - { send: b/u#3, prompt: xz, revision: 3, hits: 1 }
  - { start: a/w#5, prompt: xx, revision: 5, hits: 0 }
  - { send: c/u#6, prompt: Pzxx, public: p, revision: 6, hits: 1 }
  - {
      send: a/v#5,
      prompt: zxxz,
      revision: 5,
      hits: 0,
      evicts: [a/v#5 Px, a/v#5 Pxx, a/v#5 Pz, a/v#5 Pzx],
    }
  - { send: a/u/e#5, prompt: zxx, revision: 5, hits: 0, evicts: [a/u/e#5 x] }
  - { send: a/v#5, prompt: xx, revision: 5, hits: 0, evicts: [a/v#5 zxx, a/v#5 zxxz] }
  - { send: a/v#5, prompt: xxz, revision: 5, hits: 2, evicts: [a/v#5 zx] }
  - { finish: a/w#5 }
  - { send: c/u#6, prompt: xzx, revision: 6, hits: 0, evicts: [c/u#6 Pz, c/u#6 Pzx, c/u#6 Pzxx] }
  - { start: a/u#5, prompt: xxx, revision: 5, hits: 2, evicts: [a/u#5 PQRx] }
  - { send: a/w#5, prompt: xxxx, revision: 5, hits: 0 }
  - { wait: 40 }
  - { send: a/u#5, prompt: xzzz, revision: 5, hits: 1, evicts: [a/u#5 xxz, a/u#5 xxzx] }
  - { send: a/u#5, prompt: Pxxxx, public: p, revision: 5, hits: 1, evicts: [a/u#5 xz, a/u#5 xzz] }
  - { send: a/u/e#5, prompt: Pxx, public: p, revision: 5, hits: 1, evicts: [a/u/e#5 z] }
  - { finish: a/u#5 }
  - { send: c/u#6, prompt: xxzx, revision: 6, hits: 1, evicts: [c/u#6 xz, c/u#6 xzx] }
  - { send: a/v#5, prompt: Pxz, public: p, revision: 5, hits: 1, evicts: [a/v#5 xxz, a/v#5 z] }
  - { send: b/u#3, prompt: PQRxxz, public: p, revision: 3, hits: 3, evicts: [b/u#3 x, b/u#3 xz] }
  - { send: a/w#5, prompt: Px, public: p, revision: 5, hits: 1 }
  - { send: a/v#5, prompt: PQRxx, public: p, revision: 5, hits: 3, evicts: [a/v#5 x, a/v#5 xx] }
  - { send: c/u#6, prompt: zzx, revision: 6, hits: 0, evicts: [c/u#6 x, c/u#6 xx, c/u#6 xxz] }
  - { send: b/v#3, prompt: xzz, revision: 3, hits: 2, evicts: [b/v#3 zzzx] }
  - { send: a/v#5, prompt: xz, revision: 5, hits: 0, evicts: [a/v#5 Px, a/v#5 Pxz] }
  - { send: a/u/e#5, prompt: xx, revision: 5, hits: 0, evicts: [a/u/e#5 Px] }
  - { send: a/u#5, prompt: xx, revision: 5, hits: 2 }
  - {
      send: c/u#6,
      prompt: Pxxx,
      public: p,
      revision: 6,
      hits: 1,
      evicts: [c/u#6 z, c/u#6 zz, c/u#6 zzx],
    }
  - {
      send: a/u#5,
      prompt: zxxx,
      revision: 5,
      hits: 0,
      evicts: [a/u#5 Px, a/u#5 Pxx, a/u#5 xx, a/u#5 xxx],
    }
  - { send: a/u#5, prompt: Px, public: p, revision: 5, hits: 1, evicts: [a/u#5 x] }
  - {
      send: a/u#5,
      prompt: PQRxxxx,
      public: p,
      revision: 5,
      hits: 3,
      evicts: [a/u#5 z, a/u#5 zx, a/u#5 zxx, a/u#5 zxxx],
    }
  - { send: c/u#6, prompt: xz, revision: 6, hits: 0, evicts: [c/u#6 Pxx, c/u#6 Pxxx] }
  - { send: a/u#5, prompt: xz, revision: 5, hits: 0, evicts: [a/u#5 PQRxxxx, a/u#5 Px] }
  - { send: a/w#5, prompt: Pxxx, public: p, revision: 5, hits: 1 }
  - { send: a/u/e#5, prompt: Pxxzx, public: p, revision: 5, hits: 1, evicts: [a/u/e#5 x] }
  - {
      wait: 250,
      evicts:
        [
          a/u#5 PQRx,
          a/u#5 PQRxx,
          a/u#5 PQRxxx,
          a/u#5 xz,
          b/u#3 PQRx,
          b/u#3 PQRxx,
          b/v#3 x,
          b/v#3 xz,
          b/v#3 xzz,
          b/v#3 z,
          b/v#3 zz,
          b/v#3 zzz,
        ],
    }
  - { send: a/v#5, prompt: Pxxxx, public: p, revision: 5, hits: 1 }
  - { start: c/u#6, prompt: xxzx, revision: 6, hits: 1 }
  - { send: a/v#5, prompt: Px, public: p, revision: 5, hits: 2 }
  - { send: a/u#5, prompt: Pxx, public: p, revision: 5, hits: 1 }
  - { send: a/u/e#5, prompt: zzxx, revision: 5, hits: 0, evicts: [a/u/e#5 Px] }
  - { send: a/v#5, prompt: xz, revision: 5, hits: 2 }
  - { send: a/v#5, prompt: x, revision: 5, hits: 1 }
  - { finish: c/u#6 }
  - { send: b/v#3, prompt: PQRzx, public: p, revision: 3, hits: 3 }
  - { start: b/u#3, prompt: xxx, revision: 3, hits: 0 }
  - { send: c/u#6, prompt: zx, revision: 6, hits: 0, evicts: [c/u#6 Px, c/u#6 xz] }
  - { send: a/u/e#5, prompt: Pxzx, public: p, revision: 5, hits: 1, evicts: [a/u/e#5 z] }
  - { send: a/w#5, prompt: PQRzx, public: p, revision: 5, hits: 3 }
  - { send: a/v#5, prompt: PQRz, public: p, revision: 5, hits: 3, evicts: [a/v#5 PQRxx] }
  - { send: b/u#3, prompt: xx, revision: 3, hits: 1 }
  - { finish: b/u#3 }
  - {
      send: a/v#5,
      prompt: PQRxzz,
      public: p,
      revision: 5,
      hits: 4,
      evicts: [a/v#5 Pxxx, a/v#5 Pxxxx],
    }
  - { send: b/u#3, prompt: x, revision: 3, hits: 1 }
  - { send: a/u#5, prompt: Pxx, public: p, revision: 5, hits: 3 }
  - {
      start: b/v#3,
      prompt: Pzxz,
      public: p,
      revision: 3,
      hits: 1,
      evicts: [b/v#3 PQRz, b/v#3 PQRzx],
    }
  - { wait: 40 }
  - {
      send: a/v#5,
      prompt: Pxzzx,
      public: p,
      revision: 5,
      hits: 2,
      evicts: [a/v#5 Pxx, a/v#5 x, a/v#5 xz],
    }
  - { send: c/u#6, prompt: xxz, revision: 6, hits: 3 }
  - {
      send: a/u#5,
      prompt: PQRxxx,
      public: p,
      revision: 5,
      hits: 3,
      evicts: [a/u#5 Px, a/u#5 Pxx, a/u#5 x],
    }
  - { send: c/u#6, prompt: xz, revision: 6, hits: 1, evicts: [c/u#6 xxzx] }
  - { finish: b/v#3 }
  - { send: c/u#6, prompt: x, revision: 6, hits: 1 }
  - {
      wait: 250,
      evicts:
        [
          a/u#5 PQRxxx,
          a/u/e#5 Px,
          a/v#5 PQRx,
          a/v#5 PQRxz,
          a/v#5 PQRxzz,
          a/v#5 PQRz,
          b/u#3 x,
          b/v#3 Pz,
          b/v#3 Pzx,
          c/u#6 xxz,
          c/u#6 z,
          c/u#6 zx,
        ],
    }
  - { send: a/u/e#5, prompt: zxxx, revision: 5, hits: 0 }
  - { send: a/w#5, prompt: PQRzzzx, public: p, revision: 5, hits: 3 }
  - { wait: 40 }
  - { send: a/v#5, prompt: xxz, revision: 5, hits: 0, evicts: [a/v#5 Pxz, a/v#5 Pxzz, a/v#5 Pxzzx] }
  - {
      send: a/w#5,
      prompt: xzzx,
      revision: 5,
      hits: 0,
      evicts: [a/w#5 PQRz, a/w#5 PQRzz, a/w#5 PQRzzz],
    }
  - { start: a/v#5, prompt: x, revision: 5, hits: 1 }
  - { send: b/u#3, prompt: zxzx, revision: 3, hits: 0 }
  - { send: b/u#3, prompt: Pzzxx, public: p, revision: 3, hits: 1, evicts: [b/u#3 zxz, b/u#3 zxzx] }
  - {
      send: a/u/e#5,
      prompt: PQRxz,
      public: p,
      revision: 5,
      hits: 3,
      evicts: [a/u/e#5 zx, a/u/e#5 zxx],
    }
  - { wait: 40 }
  - { send: b/v#3, prompt: Pxx, public: p, revision: 3, hits: 1 }
  - { finish: a/v#5 }
