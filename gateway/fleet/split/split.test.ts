// The engines and the sidecar are doubles, for their faults. real-split.test.ts has the real ones.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine, UNPROBED } from "../../../testing/engines/fake-engine.ts";
import { FakePlugin, termsOf } from "../../../testing/engines/fake-plugin.ts";
import { startFakeSidecar } from "../../../testing/engines/fake-sidecar.ts";
import { configOf, freshText, gatewayForTest, say, under, user } from "../../../testing/gateway.ts";
import { naming, startFakePicker } from "../../../testing/picker/fake-picker.ts";
import { SLOW } from "../../../testing/slow.ts";
import { PREFILLER_HEADER } from "../../engines/http/wire/client/client.ts";

const SUPPORT = freshText(200);
const PUBLIC = { publicPrompts: { support: { text: SUPPORT } } };
const PATIENT = { timeout: 30_000 };

const plugin = (fields) => Object.assign(new FakePlugin(), { canSplit: true }, fields);

async function pairOf({ decoder: own, prefiller: other, model, config } = {}) {
  const [decoder, prefiller] = await Promise.all([startFakeEngine(own), startFakeEngine(other)]);
  const sidecar = await startFakeSidecar(decoder.url);
  const urls = [sidecar.url, { url: prefiller.url, prefill: true }];
  const gateway = await gatewayForTest({ models: modelsAt("vllm", urls, model), ...config });

  /** A new request, which must succeed, and the calls that each engine got for it. */
  async function ask(name = "alice", { system, cue = "", fields, headers } = {}) {
    const text = cue + freshText(60);
    const messages = system ? under(system, text) : say(text);
    const reply = await gateway.chat(name, messages, fields, headers);
    const [decoded, prefilled] = [decoder, prefiller].map((each) => each.requestsWith(text));
    return { ...reply, messages, decoded, prefilled };
  }
  const countOf = (outcome) => gateway.metric("prefills_total", `outcome="${outcome}"`);
  return { decoder, sidecar, prefiller, gateway, ask, countOf };
}

test(
  "both sides get one sealed body, and the caller is billed for the prefiller's hit",
  SLOW,
  async () => {
    const { ask, gateway, decoder, prefiller, countOf } = await pairOf({ config: PUBLIC });
    for (const { requests } of [decoder, prefiller]) {
      expect(requests.length).toBeGreaterThan(0);
      expect(requests.filter(({ body }) => body.kv_transfer_params)).toEqual([]);
    }
    const first = await ask("alice", { system: SUPPORT });
    const [[decoded], [prefilled]] = [first.decoded, first.prefilled];
    expect(prefilled.body).toEqual({
      ...decoded.body,
      kv_transfer_params: { do_remote_decode: true },
    });
    expect(first.headers.get("kvfence-public")).toBe("shared");

    decoder.cache.drop(() => true);
    const owner = await gateway.chat("alice", first.messages);
    const stranger = await gateway.chat("bob", first.messages);
    expect([owner.cached, stranger.cached]).toEqual([first.prompt, first.cached]);
    expect(first.cached).toBeLessThan(first.prompt - 60);
    expect(await countOf("split")).toBe(3);
  },
);

test("each plugin gets caps for its own room, and a purge reaches both", SLOW, async () => {
  const { ask, gateway } = await pairOf({
    decoder: { plugin: plugin() },
    prefiller: { plugin: plugin({ keptTokens: 100_000 }) },
  });
  const { owner, prefillerOwner } = termsOf((await ask()).prefilled[0].body);
  expect([owner.accounts[0].capTokens, prefillerOwner.accounts[0].capTokens]).toEqual([
    500_000, 50_000,
  ]);
  const { body } = await gateway.admin("purge", { tenant: "acme" });
  expect(body.replicas).toMatchObject(Array(2).fill({ state: "freed", freedBlocks: 1 }));
});

const retitled = (body) => `Another ${body.messages.map(({ content }) => content).join("\n")}`;

test.for([
  ["leaks", { prefiller: { honoursSalt: false } }],
  ["cannot prove the marker", { prefiller: { canRender: false } }],
  ["has another template", { prefiller: { template: retitled } }],
  ["lacks the decoder's plugin", { decoder: { plugin: plugin() } }],
  ["has no connector", { decoder: { plugin: plugin() }, prefiller: { plugin: new FakePlugin() } }],
])("a prefiller that %s generates nothing for a caller", SLOW, async ([, engines]) => {
  const { ask } = await pairOf({ ...engines, config: PUBLIC });
  const { decoded, prefilled } = await ask("alice", { system: SUPPORT });
  expect([decoded.length, prefilled.length]).toEqual([1, 0]);
});

test.for([
  [2, 1, ["0"]],
  [1, 2, ["0"]],
  [2, 2, ["0", "1"]],
])("with %i ranks that decode and %i that prefill, %j split", SLOW, async ([own, other, ranks]) => {
  const { ask } = await pairOf({
    decoder: { rankCount: own },
    prefiller: { rankCount: other },
    model: UNPROBED,
  });
  const rankOf = ({ headers }) => headers["x-data-parallel-rank"];
  const split = new Set();
  for (let sent = 0; sent < 100 && (sent < 8 || split.size < ranks.length); sent++) {
    const { decoded, prefilled } = await ask();
    expect(prefilled.map(rankOf)).toEqual(
      decoded.map(rankOf).filter((rank) => ranks.includes(rank)),
    );
    for (const call of prefilled) split.add(rankOf(call));
  }
  expect([...split].sort()).toEqual(ranks);
});

test(
  "a failing prefiller costs one retry, and is then left out for that tenant alone",
  SLOW,
  async () => {
    const { ask, prefiller, gateway, countOf } = await pairOf({ model: UNPROBED });
    prefiller.script("fails", (response) => response.writeHead(500).end());
    const failed = await ask("alice", { cue: "fails" });
    expect([failed.prefilled.length, failed.decoded.length]).toEqual([1, 1]);
    expect(failed.decoded[0].body.kv_transfer_params).toBeUndefined();
    expect([(await ask("bob")).prefilled.length, (await ask("zoe")).prefilled.length]).toEqual([
      0, 1,
    ]);
    expect(await countOf("retried")).toBe(1);
    expect(await gateway.metric("replicas", 'state="ready"')).toBe(2);
  },
);

test("a refusal or a failing decoder is not held against the prefiller", SLOW, async () => {
  const { ask, decoder, prefiller } = await pairOf({ model: UNPROBED });
  prefiller.script("too long", (response) => response.writeHead(400).end("maximum context length"));
  expect((await ask("alice", { cue: "too long" })).prefilled).toHaveLength(1);
  decoder.script("fails", (response) => response.writeHead(500).end());
  await expect(ask("alice", { cue: "fails" })).rejects.toThrow("502");
  expect((await ask()).prefilled).toHaveLength(1);
});

test("a request stops waiting for a prefiller that hangs", SLOW, async () => {
  const { ask, prefiller, countOf } = await pairOf({ model: { ...UNPROBED, hangTimeoutMs: 600 } });
  prefiller.intercept = ({ route }) => route === "/completions";
  expect((await ask()).decoded).toHaveLength(1);
  expect(await countOf("retried")).toBe(1);
});

test("a picker names the prefiller, or that there is to be none", SLOW, async () => {
  const picker = await startFakePicker([]);
  const model = { ...UNPROBED, picker: picker.url, pickerTimeoutMs: 60_000 };
  const { ask, prefiller, sidecar } = await pairOf({ model });
  const [decoding, prefilling] = [sidecar, prefiller].map(({ url }) => new URL(url).host);
  picker.answer = () => naming(decoding, prefilling);
  expect((await ask()).prefilled).toHaveLength(1);
  expect(picker.exchanges.at(-1).subset).toEqual([decoding, prefilling]);
  picker.answer = () => naming(decoding);
  expect((await ask()).prefilled).toEqual([]);
});

test("conversations spread over prefillers, and each turn returns to its own", SLOW, async () => {
  const [decoder, ...prefillers] = await Promise.all([1, 2, 3].map(() => startFakeEngine()));
  const sidecar = await startFakeSidecar(decoder.url);
  const urls = [sidecar.url, ...prefillers.map(({ url }) => ({ url, prefill: true }))];
  const gateway = await gatewayForTest({ models: modelsAt("vllm", urls, UNPROBED) });
  const homes = new Set();
  for (let count = 0; count < 100 && (count < 6 || homes.size < 2); count++) {
    const text = freshText(60);
    await gateway.chat("alice", say(text));
    await gateway.chat("alice", [
      ...say(text),
      { role: "assistant", content: "ok" },
      ...say("And?"),
    ]);
    const counts = prefillers.map((each) => each.requestsWith(text).length);
    expect(counts.toSorted()).toEqual([0, 2]);
    homes.add(counts.indexOf(2));
  }
  expect(homes.size).toBe(2);
});

test(
  "a cancelled split keeps its seat on the prefiller, where its blocks may still wait",
  SLOW,
  async () => {
    const limits = { maxRequestsPerReplica: 2 };
    const keys = [user("alice"), user("zoe", { tenant: "globex" })];
    const { ask, prefiller, gateway } = await pairOf({ model: UNPROBED, config: { limits, keys } });
    const hangUp = new AbortController();
    prefiller.script("cancelled", () => hangUp.abort());
    const sent = gateway.post("alice", { messages: say("cancelled") }, { signal: hangUp.signal });
    await expect(sent).rejects.toThrow();
    await expect.poll(() => gateway.metric("open_requests"), PATIENT).toBe(0);
    expect([(await ask()).prefilled.length, (await ask("zoe")).prefilled.length]).toEqual([0, 1]);
  },
);

test(
  "a dead engine behind a live sidecar is down, and prefillers alone serve nothing",
  SLOW,
  async () => {
    const { decoder, gateway } = await pairOf({ model: { ...UNPROBED, healthIntervalMs: 50 } });
    decoder.intercept = ({ route }, response) => route === "/ping" && response.writeHead(503).end();
    await expect.poll(() => gateway.metric("replicas", 'state="ready"'), PATIENT).toBe(1);
    expect((await gateway.post("alice", { messages: say("hello") })).status).toBe(503);
  },
);

test("nothing is split on a decoder that serves padded callers", SLOW, async () => {
  const policies = { padded: { padding: { ttftMs: 50, perPromptTokenMs: 0 } } };
  const keys = [user("alice"), user("bob", { policy: "padded" })];
  const { ask } = await pairOf({ model: UNPROBED, config: { policies, keys } });
  expect([(await ask("alice")).prefilled, (await ask("bob")).prefilled]).toEqual([[], []]);
});

test("a caller can name neither a prefiller nor a transfer", SLOW, async () => {
  const { ask, prefiller } = await pairOf({ model: UNPROBED });
  const named = await startFakeEngine();
  const headers = { [PREFILLER_HEADER]: new URL(named.url).host };
  const fields = { kv_transfer_params: { remote_block_ids: [1] } };
  expect((await ask("alice", { headers })).prefilled).toHaveLength(1);
  expect(named.requests).toEqual([]);
  // This one is retried with no prefiller, so the sidecar leaves its body as it is.
  prefiller.script("fails", (response) => response.writeHead(500).end());
  const { decoded } = await ask("alice", { cue: "fails", fields });
  expect(decoded.map(({ body }) => body.kv_transfer_params)).toEqual([undefined]);
});

test.for([
  [{ engine: "sglang" }, {}, "need engine: vllm"],
  [{ lanes: ["acme"] }, {}, "under lanes"],
  [{ allowFields: ["kv_transfer_params"] }, {}, "steer the cache"],
  [{}, { url: "http://prefill/path" }, "with no path"],
  [{}, { pool: "acme" }, "a replica that decodes"],
])("a config with %j and a prefiller with %j is refused", ([model, address, message]) => {
  const urls = ["http://decode", { url: "http://prefill", prefill: true, ...address }];
  expect(() => configOf({ models: modelsAt("vllm", urls, model) })).toThrow(message);
});
