import { afterAll, beforeAll, expect, test } from "vitest";
import { startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, openGateway, say, user } from "../../../testing/gateway.ts";
import { newcomersHit, prefixesOf } from "../../../testing/prefixes.ts";
import { SLOW } from "../../../testing/slow.ts";
import { openTinyWorker, tinyModels } from "../../../testing/tiny-worker.ts";

let gateway;
let worker;
beforeAll(async () => {
  worker = await openTinyWorker();
  gateway = await openGateway({
    models: {
      m: { ...worker.entry, aliases: ["m-latest"] },
      r: { ...worker.entry, role: "reader" },
    },
    limits: { drainTimeoutMs: 100, maxPrefixesPerTenant: 8, maxPrefixBytes: 2000 },
    policies: {
      wide: { prefixes: "tenant" },
      off: { prefixes: "off" },
      elsewhere: { models: ["r"] },
    },
    keys: [
      ...["alice", "bob"].map((name) => user(name)),
      user("alice-again", { user: "alice" }),
      user("alice-as-judge", { user: "alice", role: "judge" }),
      user("reader", { role: "reader" }),
      ...["wide", "off", "elsewhere"].map((policy) => user(policy, { policy })),
      ...["zoe", "full", "billed"].map((name) => user(name, { tenant: name })),
    ],
  });
});
afterAll(() => gateway.close().then(() => worker.close()));

const as = (holder) => prefixesOf(gateway, holder);
const handbook = () => `${freshText(160)}\n`;
const hitsOf = (holders, text) =>
  Promise.all(holders.map(async (holder) => (await newcomersHit(gateway, holder, text)) >= 144));

test(
  "a key's end users share its prefix, and no other user, role or tenant does",
  SLOW,
  async () => {
    const text = handbook();
    const put = await as("alice").put("book", { model: "m-latest", messages: say(text) });
    expect(put).toMatchObject({ code: 200, model: "m", audience: "key", status: "warm" });
    expect(put.shared_tokens).toBeGreaterThanOrEqual(144);

    const holders = ["alice", "alice-again", "alice-as-judge", "bob", "zoe"];
    expect(await hitsOf(holders, text)).toEqual([true, true, false, false, false]);
    expect(await as("bob").list()).toEqual([]);
    expect((await as("bob").delete("book")).code).toBe(404);
    const same = await as("bob").put("book", { messages: say(text) });
    expect(same.computed_tokens).toBe(put.computed_tokens);
    expect(JSON.stringify(gateway.logs)).not.toContain(text.slice(0, 20));
  },
);

test("a repeat computes nothing, and a replacement or a deletion ends the old text", async () => {
  const [first, second] = [handbook(), handbook()];
  await as("alice").put("doc", { messages: say(first) });
  expect((await as("alice").put("doc", { messages: say(first) })).computed_tokens).toBe(0);
  await as("alice").put("doc", { messages: say(second) });
  expect(await hitsOf(["alice"], first)).toEqual([false]);
  expect(await hitsOf(["alice"], second)).toEqual([true]);

  expect(await as("alice").delete("doc")).toMatchObject({ code: 200, deleted: true });
  expect(await hitsOf(["alice"], second)).toEqual([false]);
  expect((await as("alice").get("doc")).code).toBe(404);
});

test("a policy widens a prefix to the tenant, and only its registrant can remove it", async () => {
  const text = handbook();
  expect((await as("wide").put("all", { messages: say(text) })).audience).toBe("tenant");
  expect((await as("bob").delete("all")).code).toBe(404);
  expect(await hitsOf(["bob", "off", "zoe"], text)).toEqual([true, true, false]);
});

test("tools alone, and the start of a text completion, are prefixes", async () => {
  const tools = [{ type: "function", function: { name: "look", description: freshText(100) } }];
  expect(await as("zoe").put("tools", { tools })).toMatchObject({ code: 200, status: "warm" });
  expect((await gateway.chat("zoe", say("Hello"), { tools, user: "new" })).cached).toBeGreaterThan(
    95,
  );

  const prompt = handbook();
  await as("zoe").put("text", { prompt });
  const body = { prompt: `${prompt}and so`, max_tokens: 1, user: "newer" };
  const { usage } = await (await gateway.post("zoe", body, { path: "/v1/completions" })).json();
  expect(usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(144);
});

const messages = say(handbook());
const image = { type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } };
test.each([
  ["reader", { messages }, 403, "prefixes_not_allowed"],
  ["alice", { model: "r", messages }, 403, "prefixes_not_allowed"],
  ["off", { messages }, 403, "prefixes_not_allowed"],
  ["elsewhere", { messages }, 403, "model_not_allowed"],
  ["nobody", { messages }, 401, "invalid_api_key"],
  ["alice", { model: "none", messages }, 404, "model_not_found"],
  ["alice", {}, 400, "invalid_request"],
  ["alice", { messages, prompt: "both" }, 400, "invalid_request"],
  ["alice", { messages, user: "private" }, 400, "invalid_request"],
  ["alice", { messages: say([image]) }, 400, "unsupported_parameter"],
  ["alice", { messages, kvfence: { labels: [{ sources: [{ id: "crm" }] }] } }, 403, "flow_refused"],
  ["alice", { messages: say(freshText(2000)) }, 413, "body_too_large"],
])("refusal %# is clear, and registers nothing", async (holder, body, code, errorCode) => {
  expect(await as(holder).put("refused", body)).toMatchObject({ code, error: { code: errorCode } });
  expect((await as("alice").get("refused")).code).toBe(404);
});

test("a field that a prefix cannot have is refused with those that it can", async () => {
  const { error } = await as("alice").put("refused", { messages, max_tokens: 1 });
  expect(error.message).toContain("only these fields: model, messages, tools");
});

test("nobody registers on a model whose lanes the gateway paces", SLOW, async () => {
  const engine = await startFakeEngine();
  const paced = await gatewayForTest({
    models: { m: { engine: "vllm", urls: [engine.url], lanes: ["acme"] } },
    keys: [user("alice"), user("zoe", { tenant: "zoe" })],
  });
  const cue = freshText(40);
  for (const holder of ["alice", "zoe"]) {
    const refusal = await prefixesOf(paced, holder).put("book", { messages: say(cue) });
    expect(refusal).toMatchObject({ code: 403, error: { rule: "paced" } });
  }
  expect(engine.requestsWith(cue)).toEqual([]);
});

test("a fallback shares the prefixes of its own name, and no other model's", SLOW, async () => {
  const failing = await startFakeEngine();
  const own = await gatewayForTest({
    models: {
      first: { engine: "vllm", urls: [failing.url], fallback: ["m"] },
      m: worker.entry,
      other: (await tinyModels()).m,
    },
  });
  const [text, foreign] = [handbook(), handbook()];
  await prefixesOf(own, "alice").put("of-fallback", { messages: say(text) });
  await prefixesOf(own, "alice").put("of-other", { model: "other", messages: say(foreign) });
  failing.script("the-cue", (response) => response.writeHead(500).end("{}"));
  const ask = async (opening) => {
    const fields = { model: "first", user: freshText(12) };
    const { headers, cached } = await own.chat("alice", say(`${opening}the-cue`), fields);
    return [headers.get("kvfence-fallback"), headers.get("kvfence-prefix"), cached >= 144];
  };
  expect(await ask(text)).toEqual(["m", "of-fallback", true]);
  expect(await ask(foreign)).toEqual(["m", null, false]);
});

test(
  "a tenant at its bound can replace a prefix but not add one, even all at once",
  SLOW,
  async () => {
    const put = (name) => as("full").put(name, { prompt: freshText(40) });
    const replies = await Promise.all(Array.from({ length: 12 }, (_, index) => put(`p${index}`)));
    const refusals = replies.flatMap(({ error }) => error?.code ?? []);
    expect(refusals).toEqual(Array(4).fill("prefix_does_not_fit"));
    expect((await put((await as("full").list())[0].name)).code).toBe(200);
    expect((await as("bob").put("more", { prompt: freshText(40) })).code).toBe(200);
  },
);

test("the warm-up is on its tenant's bill", async () => {
  const { computed_tokens } = await as("billed").put("book", { prompt: handbook() });
  expect(computed_tokens).toBeGreaterThanOrEqual(144);
  const billed = () => gateway.usage("tenant=billed");
  await expect.poll(billed).toMatchObject([{ promptTokens: computed_tokens, outputTokens: 0 }]);
});
