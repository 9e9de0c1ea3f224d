import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { runCli, runCliProcess } from "../../../testing/cli.ts";
import { modelsAt, startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { ADMIN_KEY, freshText, gatewayForTest, say, user } from "../../../testing/gateway.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../../testing/served-gateway.ts";
import { SLOW } from "../../../testing/slow.ts";

const hits = async (gateway, name, messages, ...rest) =>
  (await gateway.chat(name, messages, ...rest)).cached > 100;

test("a purge reaches every domain that its target could have written to, and no other", async () => {
  const gateway = await gatewayForTest({
    policies: { team: { scope: "tenant" }, tasks: { scope: "session" } },
    keys: [
      ...["alice", "bob", "app"].map((name) => user(name)),
      ...["tina", "tom"].map((name) => user(name, { policy: "team" })),
      user("bound", { session: "s9" }),
      user("tasker", { policy: "tasks" }),
      user("zoe", { tenant: "globex", user: "alice" }),
    ],
  });
  const inSession = (name) => [{}, { "kvfence-session": name }];
  const callers = {
    alice: ["alice"],
    aliceSalted: ["alice", { cache_salt: "x" }],
    bob: ["bob"],
    eve: ["app", { user: "eve" }],
    eveAndDevice: ["app", { user: "device", safety_identifier: "eve" }],
    fay: ["app", { user: "fay" }],
    tom: ["tom"],
    bound: ["bound"],
    task1: ["tasker", ...inSession("s1")],
    task2: ["tasker", ...inSession("s2")],
    zoe: ["zoe"],
  };
  const messages = say(freshText(150));
  async function missing() {
    const names = [];
    for (const [label, [name, ...rest]] of Object.entries(callers)) {
      if (!(await hits(gateway, name, messages, ...rest))) names.push(label);
    }
    return names;
  }
  await missing();
  expect(await missing()).toEqual([]);

  for (const [target, purged] of [
    [{ user: "alice" }, ["alice", "aliceSalted"]],
    [{ user: "app", endUser: "eve" }, ["eve", "eveAndDevice"]],
    [{ user: "tina" }, ["tom"]],
    [{ session: "s1" }, ["task1"]],
    [{ session: "s9" }, ["bound"]],
    [{}, Object.keys(callers).slice(0, -1)],
  ]) {
    const idleBefore = await gateway.metric("worker_blocks", "idle");
    const { body } = await gateway.admin("purge", { tenant: "acme", ...target });
    const freedBlocks = idleBefore - (await gateway.metric("worker_blocks", "idle"));
    expect(freedBlocks).toBeGreaterThan(0);
    expect(body.replicas).toEqual([
      { model: "m", replica: gateway.models.m.urls[0], state: "freed", freedBlocks },
    ]);
    expect(await missing(), JSON.stringify(target)).toEqual(purged);
  }
  expect(await missing()).toEqual([]);
});

test("a request in flight cannot put purged state back", SLOW, async () => {
  const gateway = await gatewayForTest();
  const messages = say(freshText(300));
  const hangUp = new AbortController();
  await gateway.post("alice", { messages, stream: true }, { signal: hangUp.signal });
  expect((await gateway.admin("purge", { tenant: "acme", user: "alice" })).status).toBe(200);
  hangUp.abort();
  await expect.poll(() => gateway.metric("worker_blocks", "pinned")).toBe(0);
  expect(await gateway.metric("worker_blocks", "idle")).toBe(0);
  expect([await hits(gateway, "alice", messages), await hits(gateway, "alice", messages)]).toEqual([
    false,
    true,
  ]);
});

test("a purge is refused under scope shared, without the key, and with a misspelt field", async () => {
  const gateway = await gatewayForTest({ policies: { default: { scope: "shared" } } });
  const codeOf = async (body) => (await gateway.admin("purge", body)).body.error.code;
  expect(await codeOf({ tenant: "acme", user: "alice" })).toBe("purge_refused");
  expect(await codeOf({ tenant: "acme", usr: "alice" })).toBe("invalid_request");
  expect(await codeOf({ tenant: "acme", user: null })).toBe("invalid_request");
  expect((await fetch(`${gateway.adminUrl}/admin/purge`, { method: "POST" })).status).toBe(401);
  const logged = gateway.logs.filter(({ kind }) => kind === "admin").map(({ outcome }) => outcome);
  expect(logged).toEqual([
    "purge_refused",
    "invalid_request",
    "invalid_request",
    "invalid_api_key",
  ]);
});

// The engine is a double with a real prefix cache, which outlives the gateway as a GPU fleet's does.
describe("across kill -9", () => {
  async function purgedAndKilled() {
    const engine = await startFakeEngine();
    const folder = scratchFolder();
    const config = writeConfig(folder, { models: modelsAt("vllm", [engine.url]) });
    const file = join(folder, "state", "revocations.json");
    const gateway = await serveGateway(config);
    const messages = say(freshText(200));
    for (const name of ["alice", "bob"]) await gateway.chat(name, messages);
    expect(await hits(gateway, "alice", messages)).toBe(true);
    cpSync(file, `${file}.old`);

    const flags = ["--url", gateway.adminUrl, "--tenant", "acme", "--user", "alice"];
    const purge = await runCli(["purge", ...flags], { KVFENCE_ADMIN_KEY: ADMIN_KEY });
    expect(purge).toMatchObject({ status: 0, stdout: expect.stringContaining("unreachable") });
    await gateway.kill();
    return { config, file, messages };
  }

  test("the purged caller misses, and its neighbour still hits", SLOW, async () => {
    const { config, messages } = await purgedAndKilled();
    const gateway = await serveGateway(config);
    expect([await hits(gateway, "alice", messages), await hits(gateway, "bob", messages)]).toEqual([
      false,
      true,
    ]);
  });

  test("a damaged, lost or restored state file brings nothing back", SLOW, async () => {
    const { config, file, messages } = await purgedAndKilled();
    const edit = (change) => writeFileSync(file, change(readFileSync(file, "utf8")));
    for (const damage of [
      () => edit((text) => text.replace(/"purges":\[.*\]\],/, '"purges":[],')),
      () => cpSync(`${file}.old`, file),
      () => edit((text) => text.slice(0, 100)),
      () => edit(() => ""),
      () => rmSync(join(file, ".."), { recursive: true }),
    ]) {
      damage();
      const gateway = await serveGateway(config);
      expect([
        await hits(gateway, "alice", messages),
        await hits(gateway, "alice", messages),
      ]).toEqual([false, true]);
      await gateway.kill();
    }
    edit((text) => text.replace('"version":1', '"version":2'));
    const refused = await runCliProcess(["serve", "--config", config]);
    expect(refused).toMatchObject({ status: 2, stderr: expect.stringContaining("newer kvfence") });
  });
});

test("gateways that share a folder share their caches and their purges", SLOW, async () => {
  const engine = await startFakeEngine();
  const changes = { state: scratchFolder(), models: modelsAt("vllm", [engine.url]) };
  const [first, second] = await Promise.all([gatewayForTest(changes), gatewayForTest(changes)]);
  const messages = say(freshText(200));
  for (const name of ["alice", "bob", "zoe"]) await first.chat(name, messages);
  await Promise.all([
    first.admin("purge", { tenant: "acme", user: "alice" }),
    second.admin("purge", { tenant: "acme", user: "bob" }),
  ]);
  expect(await hits(second, "alice", messages)).toBe(false);
  expect(await hits(first, "bob", messages)).toBe(false);
  expect(await hits(second, "zoe", messages)).toBe(true);
});
