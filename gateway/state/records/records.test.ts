import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { startValkey } from "../../../testing/valkey.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { wrap } from "../envelope.ts";
import { FolderStore } from "../folder-store.ts";
import { ValkeyStore } from "../valkey-store.ts";
import { Records } from "./records.ts";

const HOUR_MS = 3_600_000;
const ROOMY = { maxCount: 100, whenFull: "refuse" };
const keyOf = (id, owner = "alice") => ({ owner, id });

function recordsIn(store, room = ROOMY) {
  onTestFinished(() => store.close());
  return new Records(store.records, { name: "things", schema: z.any(), room }, SYSTEM_CLOCK);
}

const put = (records, key, value, ttlMs = HOUR_MS) =>
  records.update(key, () => ({ value, expiresAtMs: Date.now() + ttlMs }));

const PLACES = {
  async folder() {
    const folder = scratchFolder();
    return () => new FolderStore(folder);
  },
  async Valkey(context) {
    const { url } = await startValkey(context);
    return () => ValkeyStore.open(url);
  },
};

for (const [name, place] of Object.entries(PLACES)) {
  describe(`records in a ${name}`, name === "Valkey" ? OUTSIDE : {}, () => {
    test("lose no change of two gateways", async (context) => {
      const open = await place(context);
      const gateways = [recordsIn(await open()), recordsIn(await open())];
      const add = ({ value = 0 }) => ({ value: value + 1, expiresAtMs: Date.now() + HOUR_MS });
      await Promise.all(
        gateways.map(async (records) => {
          for (let count = 0; count < 20; count++) await records.update(keyOf("n"), add);
        }),
      );
      expect(await gateways[0].read(keyOf("n"))).toMatchObject({ value: 40, isSuspect: false });
    });

    test("are bounded for each owner, and expire", async (context) => {
      const room = { maxCount: 2, maxBytes: 2000, whenFull: "refuse" };
      const records = recordsIn(await (await place(context))(), room);
      await put(records, keyOf("brief"), 1, 1);
      await sleep(20);
      expect((await records.read(keyOf("brief"))).value).toBeUndefined();
      await put(records, keyOf("a"), "x".repeat(1000));
      await expect(put(records, keyOf("b"), "x".repeat(1000))).rejects.toThrow("no room");
      await put(records, keyOf("b"), 1);
      await expect(put(records, keyOf("c"), 1)).rejects.toThrow("no room");
      await put(records, keyOf("c", "bob"), 1);
      await records.removeWhere("alice", (value) => value !== 1);
      expect(await records.all("alice")).toMatchObject([{ id: "b" }]);
    });

    test("outlast a system clock that is wrong for a while", async (context) => {
      const records = recordsIn(await (await place(context))(), {
        maxCount: 2,
        whenFull: "refuse",
      });
      await put(records, keyOf("a"), 1);
      await put(records, keyOf("b"), 2);
      const { now } = Date;
      const wrong = vi.spyOn(Date, "now").mockImplementation(() => now() + 1000 * HOUR_MS);
      onTestFinished(() => wrong.mockRestore());
      await put(records, keyOf("c"), 3).catch(() => {});
      await records.removeWhere("alice", () => false);
      const during = await records.read(keyOf("a"));
      wrong.mockRestore();
      expect(during.value).toBe(1);
      expect((await records.all("alice")).map(({ found }) => found.value).sort()).toEqual([1, 2]);
    });

    test("make room by dropping those that expire first", async (context) => {
      const records = recordsIn(await (await place(context))(), { maxCount: 2, whenFull: "evict" });
      await put(records, keyOf("long"), 1, 3 * HOUR_MS);
      await put(records, keyOf("short"), 1);
      await put(records, keyOf("new"), 1, 2 * HOUR_MS);
      expect((await records.all("alice")).map(({ id }) => id).sort()).toEqual(["long", "new"]);
    });
  });
}

test("a copy opens whole but is suspect, and a later release's record is left alone", async () => {
  const [folder, copy] = [scratchFolder(), scratchFolder()];
  await put(recordsIn(new FolderStore(folder)), keyOf("a"), { n: 1 });
  cpSync(folder, copy, { recursive: true });
  const store = new FolderStore(copy);
  const records = recordsIn(store);
  expect(await records.read(keyOf("a"))).toMatchObject({ value: { n: 1 }, isSuspect: true });

  await store.records.put({ kind: "things", owner: "alice" }, "b", {
    expectedHead: "none",
    textFor: (stamp) => wrap({}, 2, stamp),
    expiresAtMs: Date.now() + HOUR_MS,
    room: ROOMY,
  });
  await expect(put(records, keyOf("b"), 1)).rejects.toMatchObject({ code: "state_unavailable" });
});

test("a sweep deletes the files of an owner who never comes back", async () => {
  const folder = scratchFolder();
  const store = new FolderStore(folder);
  const records = recordsIn(store);
  await put(records, keyOf("kept"), 1);
  await put(records, keyOf("gone"), 1, 1);
  await sleep(20);
  await store.records.sweep();
  expect(readdirSync(join(folder, "records-v1/things/alice"))).toEqual(["kept.json"]);
});

test("Valkey's own clock expires no record, and a sweep does", OUTSIDE, async (context) => {
  const valkey = await startValkey(context);
  const store = await ValkeyStore.open(valkey.url);
  const records = recordsIn(store);
  await put(records, keyOf("kept"), 1);
  await put(records, keyOf("gone", "bob"), 1, 1);
  expect(await valkey.command("INFO", "keyspace")).toContain("expires=0");
  await sleep(20);
  await store.records.sweep();
  expect((await valkey.command("KEYS", "*")).sort()).toEqual([
    "kvfence:records:1:things:alice",
    "kvfence:records:1:things:alice:kept",
  ]);
});
