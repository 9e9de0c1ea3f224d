import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { freshText, openGateway, say, user } from "../../../testing/gateway.ts";
import { newcomersHit, prefixesOf } from "../../../testing/prefixes.ts";

const HANDBOOK = freshText(160);
const NAME = "a-name-of-the-callers";

let gateway;
beforeAll(async () => {
  gateway = await openGateway({
    keys: [user("app", { policy: "wide" }), user("padded", { policy: "padded" })],
    policies: {
      wide: { prefixes: "tenant" },
      padded: { scope: "tenant", padding: { ttftMs: 1 } },
    },
  });
  expect((await prefixesOf(gateway, "app").put(NAME, { messages: say(HANDBOOK) })).code).toBe(200);
});
afterAll(() => gateway.close());

async function askClaude(content) {
  const body = { messages: say(content), max_tokens: 1, metadata: { user_id: freshText(8) } };
  return gateway.post("app", body, { path: "/v1/messages" });
}

test("a prefix is read through /v1/messages and /v1/responses", async () => {
  const message = await askClaude(`${HANDBOOK} Why?`);
  expect(message.headers.get("kvfence-prefix")).toBe(NAME);
  expect((await message.json()).usage.cache_read_input_tokens).toBe(160);

  const body = { input: `${HANDBOOK} How?`, max_output_tokens: 16, user: freshText(8) };
  const response = await gateway.post("app", body, { path: "/v1/responses" });
  expect((await response.json()).usage.input_tokens_details.cached_tokens).toBe(160);
});

test("cache_control alone shares nothing", async () => {
  const marked = [{ type: "text", text: freshText(160), cache_control: { type: "ephemeral" } }];
  for (const _ of ["first reader", "second reader"]) {
    expect((await (await askClaude(marked)).json()).usage.cache_read_input_tokens).toBe(0);
  }
});

test("the log has a prefix's id for a match and a near miss, and never its name", async () => {
  const { headers } = await gateway.chat("app", say(`${HANDBOOK}?`));
  const near = await gateway.chat("app", say(HANDBOOK.slice(0, 100)));
  expect(near.headers.has("kvfence-prefix")).toBe(false);
  const lineOf = (id) => gateway.logs.find((line) => line.id === id && line.kind === "request");
  await vi.waitUntil(() => lineOf(near.headers.get("x-request-id")));
  const { prefix } = lineOf(headers.get("x-request-id"));
  expect(prefix).toBeTypeOf("string");
  expect(lineOf(near.headers.get("x-request-id")).prefixMiss).toEqual({
    prefix,
    reason: "text_differs",
  });
  expect(JSON.stringify(gateway.logs)).not.toContain(NAME);
});

test("a padded key reads a prefix with no count, and cannot time a registration", async () => {
  const reply = await gateway.chat("padded", say(`${HANDBOOK}?`));
  expect([reply.headers.get("kvfence-prefix"), reply.cached]).toEqual([NAME, undefined]);
  expect(await newcomersHit(gateway, "app", HANDBOOK)).toBe(160);
  const refusal = await prefixesOf(gateway, "padded").put("p", { messages: say(HANDBOOK) });
  expect(refusal.error.code).toBe("prefixes_not_allowed");
});
