// The engine is a double with a real prefix cache.

import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { configOf, freshText, gatewayForTest, say } from "../../testing/gateway.ts";
import { SLOW } from "../../testing/slow.ts";

async function setUp(endUsers) {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url]),
    policies: { default: { endUsers } },
  });
  const messages = say(freshText(200));
  const ask = async (name, user_id) =>
    (
      await gateway.post(name, { messages, metadata: { user_id } }, { path: "/v1/messages" })
    ).json();
  const hits = async (...given) => (await ask(...given)).usage.cache_read_input_tokens > 200;
  return { gateway, ask, hits };
}

const run = (number) => JSON.stringify({ device_id: "d", session_id: `s${number}` });

test.each([
  ["narrow", false],
  ["ignore", true],
])("under %s, a second run with a new session id hits: %s", async (endUsers, isHit) => {
  const { hits } = await setUp(endUsers);
  await hits("alice", run(1));
  expect([
    await hits("alice", run(1)),
    await hits("alice", run(2)),
    await hits("bob", run(1)),
  ]).toEqual([true, isHit, false]);
});

test("under ignore, a purge of an end user still reaches what it wrote", SLOW, async () => {
  const { gateway, hits } = await setUp("ignore");
  for (const name of ["alice", "bob"]) await hits(name, "eve");
  await gateway.admin("purge", { tenant: "acme", user: "alice", endUser: "eve" });
  expect([await hits("alice", "eve"), await hits("bob", "eve")]).toEqual([false, true]);
});

test("require refuses a request that names nobody, and keeps the others apart", async () => {
  const { ask, hits } = await setUp("require");
  for (const name of [undefined, "", " "]) {
    expect((await ask("alice", name)).error.code).toBe("end_user_required");
  }
  await hits("alice", "eve");
  expect([await hits("alice", "eve"), await hits("alice", "fay")]).toEqual([true, false]);
});

test("require is a mistake under a scope that would not keep them apart", () => {
  const policies = { default: { endUsers: "require", scope: "tenant" } };
  expect(() => configOf({ policies })).toThrow("does not keep end users apart");
});
