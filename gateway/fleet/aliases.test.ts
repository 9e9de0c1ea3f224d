import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { configOf, freshText, gatewayForTest, say, user } from "../../testing/gateway.ts";
import { findByAlias } from "./aliases.ts";

test.each([
  ["claude-opus-5", "claude-*"],
  ["claude-haiku-5", "claude-*haiku*"],
  ["gpt-6", "gpt-6"],
  ["gpt-6.3", "*-*3"],
  ["gpt-6x", undefined],
  ["claude", undefined],
  ["aba", undefined],
])("%s is taken by the alias %s", (name, alias) => {
  const holders = ["claude-*", "claude-*haiku*", "gpt-6", "*-*3", "ab*ba"].map((each) => ({
    aliases: [each],
  }));
  expect(findByAlias(holders, name)?.aliases[0]).toBe(alias);
});

test("an alias has its model's cache, policy and metrics, and follows a reload", async () => {
  const engine = await startFakeEngine();
  const changesWith = (aliases) => ({
    models: modelsAt("vllm", [engine.url], { aliases }),
    policies: { none: { models: [] } },
    keys: [user("alice"), user("bob", { policy: "none" })],
  });
  const gateway = await gatewayForTest(changesWith(["claude-*"]));
  const messages = say(freshText(200));
  await gateway.chat("alice", messages);
  const { cached, body } = await gateway.chat("alice", messages, { model: "claude-x" });
  expect([cached > 200, body.model]).toEqual([true, "claude-x"]);
  expect((await gateway.post("bob", { messages, model: "claude-x" })).status).toBe(403);
  expect(await gateway.metric("requests_total", 'model="m"')).toBe(2);

  gateway.reload(() => configOf(changesWith(["gpt-*"])));
  expect((await gateway.chat("alice", messages, { model: "gpt-x" })).cached).toBeGreaterThan(200);
  expect((await gateway.post("alice", { messages, model: "claude-x" })).status).toBe(404);
});

test("one name cannot stand for two models", () => {
  const entry = { engine: "embedded", source: "tiny" };
  const models = { a: { ...entry, aliases: ["b"] }, b: entry };
  expect(() => configOf({ models })).toThrow("already names the model b");
});
