import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { folderWorld } from "../../../testing/folder-world.ts";
import { configOf } from "../../../testing/gateway.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { SLOW } from "../../../testing/slow.ts";
import { startValkey } from "../../../testing/valkey.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { ValkeyStore } from "../../state/valkey-store.ts";
import { covers, join, UNRESTRICTED } from "../labels/label.ts";
import { SessionLabels } from "./session-labels.ts";

const { limits } = configOf();
const PARTIES = ["a", "b", "c", "d", "e", "f"];
const LABELS = PARTIES.map((id) => ({
  sources: [{ id }],
  readers: PARTIES.filter((other) => other !== id),
}));
const WORST = join({ sources: [{ id: "untraced" }] }, ...LABELS);

const request = fc.record({
  gateway: fc.nat(1),
  label: fc.constantFrom(UNRESTRICTED, ...LABELS),
  fault: fc.constantFrom("none", "none", "none", "read", "write", "answer"),
});
const rounds = fc.array(
  fc.record({
    requests: fc.array(request, { minLength: 1, maxLength: 4 }),
    mishap: fc.constantFrom("none", "none", "restart", "save", "restore", "wipe", "damage"),
  }),
  { minLength: 2, maxLength: 6 },
);

/** The store is real. Only the faults are put in, before a call or after it has taken effect. */
function faulty(store, faults) {
  const failing = (kind) => {
    const at = faults.indexOf(kind);
    if (at >= 0 && faults.splice(at, 1)) throw new Error("a planted fault");
  };
  return {
    async get(...given) {
      failing("read");
      return store.get(...given);
    },
    async put(...given) {
      failing("write");
      const outcome = await store.put(...given);
      failing("answer");
      return outcome;
    },
  };
}

/** Whatever a request is told has all that earlier requests were told, and its own label. */
function neverLoosens(stores, mishaps, pastOfLater = "long") {
  let sessionCount = 0;
  return fc.asyncProperty(rounds, async (steps) => {
    const name = { owner: "alice", id: `s${sessionCount++}`, from: "header" };
    const faults = [];
    const start = () =>
      stores.map((store) => new SessionLabels(faulty(store, faults), limits, SYSTEM_CLOCK));
    const step = (label, past) => ({ label, past, worstLabel: () => WORST });
    let gateways = start();
    let told = (await gateways[0].tighten(name, step(UNRESTRICTED, "imported"))).label;
    let hasLoss = false;

    for (const { requests, mishap } of steps) {
      const before = told;
      await Promise.all(
        requests.map(async ({ gateway, label, fault }) => {
          faults.push(fault);
          const session = await gateways[gateway]
            .tighten(name, step(label, pastOfLater))
            .catch((error) => void expect(error.code).toBe("state_unavailable"));
          if (session === undefined) return;
          expect(covers(session.label, join(before, label)), "loosened").toBe(true);
          // Nor is it simply the worst.
          if (!hasLoss) expect(session.isLost).toBe(false);
          told = join(told, session.label);
        }),
      );
      if (mishap === "restart") gateways = start();
      else await mishaps[mishap]?.();
      hasLoss ||= ["restore", "wipe", "damage"].includes(mishap);
    }
  });
}

test("a session's label never loosens on two gateways that share a folder", SLOW, async () => {
  await fc.assert(neverLoosens(...folderWorld()), { numRuns: 120, seed: 1 });
});

test("it would loosen if a session that goes on were taken for a new one", async () => {
  const options = { numRuns: 120, seed: 1, endOnFailure: true };
  const { errorInstance } = await fc.check(neverLoosens(...folderWorld(), "none"), options);
  expect(errorInstance.message).toContain("loosened");
});

test(
  "a session's label never loosens on two gateways that share Valkey",
  OUTSIDE,
  async (context) => {
    const valkey = await startValkey(context);
    const opened = [await ValkeyStore.open(valkey.url), await ValkeyStore.open(valkey.url)];
    onTestFinished(() => void opened.map((store) => store.close()));
    let snapshot = await valkey.snapshot();
    const mishaps = {
      wipe: () => valkey.command("FLUSHALL"),
      async damage() {
        for (const key of await valkey.command("KEYS", "kvfence:records:*:alice:*")) {
          await valkey.command("HSET", key, "text", "{");
        }
      },
      async save() {
        snapshot = await valkey.snapshot();
      },
      async restore() {
        await valkey.kill();
        await valkey.start(snapshot);
        for (const store of opened) await expect.poll(() => store.read(undefined)).toBeDefined();
      },
    };
    const stores = opened.map(({ records }) => records);
    await fc.assert(neverLoosens(stores, mishaps), { numRuns: 50, seed: 1 });
  },
);
