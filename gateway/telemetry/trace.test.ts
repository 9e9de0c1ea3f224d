import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { traceRecordSchema } from "../../proto/trace.ts";
import { gatewayForTest, say, under } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";

const recordsIn = (path) =>
  readFileSync(path, "utf8")
    .trim()
    .split("\n")
    .map((line) => traceRecordSchema.parse(JSON.parse(line)));

test("a trace shows which prefixes and callers are equal, and no text or name", async () => {
  const file = join(scratchFolder(), "trace.jsonl");
  const gateway = await gatewayForTest({
    trace: { file },
    publicPrompts: { support: { text: "Registered words." } },
  });
  const messages = under("Registered words. Private words.", "A question.");
  const { text } = await gateway.chat(
    "alice",
    messages,
    { max_tokens: 12, user: "end-user", cache_salt: "salty" },
    { "kvfence-session": "sess-1" },
  );
  await gateway.chat("bob", [...messages, { role: "assistant", content: text }, ...say("More.")]);
  await gateway.close();

  expect(readFileSync(file, "utf8")).not.toMatch(
    new RegExp(`words|question|alice|acme|end-user|salty|sess-1|support|${text}`),
  );
  const [first, second] = recordsIn(file);
  expect(first.parts.map(({ kind }) => kind)).toEqual(["public", "more", "turn", "reply"]);
  expect(second.parts.slice(0, 4).map(({ blocks }) => blocks)).toEqual(
    first.parts.map(({ blocks }) => blocks),
  );
  expect([second.tenant === first.tenant, second.user === first.user]).toEqual([true, false]);
});

test("a trace stays within its bound on disk, and keeps the newest records", SLOW, async () => {
  const folder = scratchFolder();
  const gateway = await gatewayForTest({ trace: { file: join(folder, "t"), maxBytes: 4096 } });
  for (let length = 1; length <= 60; length++) await gateway.chat("alice", say("x".repeat(length)));
  await gateway.close();
  expect(
    readdirSync(folder).reduce((sum, name) => sum + statSync(join(folder, name)).size, 0),
  ).toBeLessThanOrEqual(4096);
  expect(recordsIn(join(folder, "t")).at(-1).parts[0].characters).toBe(60);
});

test("each choice is traced as the request that the engine got", SLOW, async () => {
  const file = join(scratchFolder(), "trace.jsonl");
  const gateway = await gatewayForTest({ trace: { file } });
  const request = { prompt: ["a".repeat(10), "b".repeat(100)], n: 2, max_tokens: 1 };
  const { usage } = await (
    await gateway.post("alice", request, { path: "/v1/completions" })
  ).json();
  await gateway.close();

  const records = recordsIn(file).sort((one, other) => one.promptTokens - other.promptTokens);
  expect(records.map(({ parts }) => parts[0].characters)).toEqual([10, 10, 100, 100]);
  expect(records.map(({ outputTokens }) => outputTokens)).toEqual([1, 1, 1, 1]);
  expect(records[1].promptTokens + records[2].promptTokens).toBe(usage.prompt_tokens);
});
