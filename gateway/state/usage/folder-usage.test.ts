// A full disk is a double: writes are made to stop halfway with ENOSPC.

import fs, { appendFileSync, cpSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { modelsAt, startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { configOf, gatewayForTest, say } from "../../../testing/gateway.ts";
import { ManualClock } from "../../../testing/manual-clock.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SLOW } from "../../../testing/slow.ts";
import { assessDeployment } from "../../commands/doctor/doctor.ts";
import { periodAt } from "../../usage/periods.ts";
import { HOLD_LEASE_MS } from "../../usage/usage-store.ts";
import { FolderUsage } from "./folder-usage.ts";

const MONTH = "2999-01";
const ONE = [1, 100, 0, 10, 0, 0];
const namesOf = (count, prefix) => Array.from({ length: count }, (_, index) => prefix + index);

function writerIn(state) {
  const store = new FolderUsage(state);
  let sequence = 0;
  return (ids) => {
    const additions = new Map([[MONTH, new Map(ids.map((id) => [id, ONE]))]]);
    return store.add({ sequence: ++sequence, additions, retentionMs: Infinity });
  };
}

function fillDisk() {
  const spies = ["writeFile", "appendFile"].map((name) => {
    const write = fs.promises[name];
    return vi.spyOn(fs.promises, name).mockImplementation(async (path, data, options) => {
      await write(path, data.slice(0, data.length / 2), options);
      throw Object.assign(new Error("no space left on device"), { code: "ENOSPC" });
    });
  });
  function makeRoom() {
    for (const spy of spies) spy.mockRestore();
    syncBuiltinESMExports();
  }
  syncBuiltinESMExports();
  onTestFinished(makeRoom);
  return makeRoom;
}

test("with 10,000 rows from 30 starts, a budget's reading parses only what has changed", async () => {
  const state = scratchFolder();
  for (let start = 0; start < 30; start++) await writerIn(state)(namesOf(334, "user"));
  const [reader, write] = [new FolderUsage(state), writerIn(state)];
  await write(namesOf(334, "user"));
  await reader.read(MONTH, ["user0"]);

  await write(["user0"]);
  const parse = vi.spyOn(JSON, "parse");
  const rows = await reader.read(MONTH, ["user0"]);
  const parsedLength = parse.mock.calls.reduce((sum, [text]) => sum + text.length, 0);
  parse.mockRestore();
  expect(rows.get("user0")[0]).toBe(32);
  expect(parsedLength).toBeLessThan(100);
});

test("with 3,000 users, a write costs what has changed, and the file stays small", async () => {
  const state = scratchFolder();
  const [reader, write] = [new FolderUsage(state), writerIn(state)];
  const users = namesOf(3000, "user");
  await write(users);
  const [name] = readdirSync(state, { recursive: true }).filter((each) => each.includes(".json"));
  const before = statSync(join(state, name));
  await write(["user0"]);
  const after = statSync(join(state, name));
  expect(after.ino).toBe(before.ino);
  expect(after.size - before.size).toBeLessThan(100);

  for (let round = 1; round <= 10; round++) {
    await write(users);
    expect((await reader.read(MONTH, ["user0"])).get("user0")[0]).toBe(2 + round);
  }
  expect(statSync(join(state, name)).size).toBeLessThan(4 * before.size);
});

test("a journal's last line for a row counts, a torn end is passed over, and damage is named", async () => {
  const state = scratchFolder();
  cpSync(join(import.meta.dirname, "../../usage/fixtures"), state, { recursive: true });
  const path = join(state, "usage-v2/2026-01-06/one-process.jsonl");
  const read = async () => [...(await new FolderUsage(state).read("2026-01-06")).values()];
  appendFileSync(path, '[["[\\"acme');
  expect(await read()).toEqual([
    [2, 600, 200, 30, 0.15, 0],
    [1, 50, 0, 5, 0.02, 0],
  ]);
  appendFileSync(path, "\n");
  await expect(read()).rejects.toThrow(`${path} is damaged`);
  writeFileSync(path, "");
  await expect(read()).rejects.toThrow(`${path} is damaged`);
});

test("what a silent gateway set aside lapses, and what a live one did lasts", async () => {
  const [state, clock] = [scratchFolder(), new ManualClock()];
  const [silent, live, reader] = [1, 2, 3].map(() => new FolderUsage(state, clock));
  const hold = new Map([["acme", ONE]]);
  const heldCount = async () =>
    (await reader.exchangeHolds(new Map([["acme", []]]))).get("acme")[0];
  await Promise.all([silent.exchangeHolds(hold), live.exchangeHolds(hold)]);
  expect(await heldCount()).toBe(2);
  vi.spyOn(clock, "nowMs").mockReturnValue(clock.nowMs() + HOLD_LEASE_MS + 1);
  await live.exchangeHolds(hold);
  expect(await heldCount()).toBe(1);
});

test("a full disk closes budgets, fails doctor, and loses no usage", SLOW, async () => {
  const engine = await startFakeEngine();
  const settings = {
    state: scratchFolder(),
    models: modelsAt("vllm", [engine.url]),
    usage: { budgets: [{ tenant: "acme", monthlyTokens: 1e6 }] },
  };
  const gateway = await gatewayForTest(settings);
  const statusOf = async (name) => (await gateway.post(name, { messages: say("hi") })).status;
  await gateway.chat("zoe", say("hi"));
  await gateway.usage();

  const makeRoom = fillDisk();
  await gateway.chat("zoe", say("hi"));
  await expect.poll(() => gateway.metric("usage_waiting_rows")).toBe(1);
  expect(await statusOf("alice")).toBe(503);
  expect(await assessDeployment(configOf(settings))).toMatchObject({
    ok: false,
    state: [{ severity: "error", problem: expect.stringContaining("ENOSPC") }],
  });

  makeRoom();
  await expect.poll(() => gateway.usage()).toMatchObject([{ tenant: "globex", requests: 2 }]);
  await expect.poll(() => statusOf("alice")).toBe(200);
  const month = periodAt(Date.now(), "month");
  expect((await new FolderUsage(settings.state).read(month)).get('["globex",""]')[0]).toBe(2);
});
