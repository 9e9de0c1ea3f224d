// A real gateway, state store and SDK. The engine is a double, so that a test can read what it was sent.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { modelsAt, sse, startFakeEngine, UNPROBED } from "../../../testing/engines/fake-engine.ts";
import { finishChunk, textChunk } from "../../../testing/engines/scripted-gateway.ts";
import { gatewayForTest, user } from "../../../testing/gateway.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { startValkey } from "../../../testing/valkey.ts";
import { CALENDAR } from "../../core/calendar.ts";

const CUE = "The vault's code is 4471.";
const ANSWER = "Noted, in confidence.";
const HOUR_MS = 60 * 60_000;

async function setUp(changes = {}, engine = undefined) {
  engine ??= await startFakeEngine();
  engine.script(CUE, (response) => {
    response.end([textChunk(ANSWER), finishChunk("stop")].map(sse).join(""));
  });
  const models = modelsAt("vllm", [engine.url], UNPROBED);
  const gateway = await gatewayForTest({ models, ...changes });
  async function ask(name, body, headers = {}) {
    const response = await gateway.post(name, body, { path: "/v1/responses", headers });
    return response.json();
  }
  const lastPrompt = () => engine.requestsWith(CUE).at(-1).body.messages;
  return { gateway, engine, ask, lastTexts: () => lastPrompt().map(({ content }) => content) };
}

const following = ({ id }) => ({ previous_response_id: id, input: "Again." });
const referring = ({ output }) => ({
  input: [
    { role: "user", content: CUE },
    { id: output[0].id },
    { role: "user", content: "Again." },
  ],
});

test("OpenAI's SDK continues a long conversation by id, without earlier instructions", async () => {
  const { gateway, lastTexts } = await setUp();
  const { responses } = gateway.client("alice");
  const first = await responses.create({ model: "m", instructions: "Be brief.", input: CUE });
  const expected = [CUE];
  let last = first;
  for (let turn = 0; turn < 12; turn++) {
    const request = { model: "m", previous_response_id: last.id, input: `Turn ${turn}.` };
    last = await (turn % 2 ? responses.stream(request).finalResponse() : responses.create(request));
    expected.push(ANSWER, request.input);
    expect([last.store, last.previous_response_id]).toEqual([true, request.previous_response_id]);
    expect(lastTexts()).toEqual(expected);
  }

  await responses.create({ model: "m", ...following(first) });
  expect(lastTexts()).toEqual([CUE, ANSWER, "Again."]);
});

test.each([
  ["user", "bob", {}, {}],
  ["tenant", "zoe", {}, {}],
  ["end user", "alice", { user: "u2" }, {}],
  ["end user, by header", "alice", {}, { "kvfence-end-user": "u2" }],
  ["salt", "alice", { cache_salt: "s" }, {}],
  ["cache key", "alice", { prompt_cache_key: "k" }, {}],
  ["session", "alice", {}, { "kvfence-session": "s" }],
])("to another %s, an id is like one that never existed", async (_, name, fields, headers) => {
  const { ask, lastTexts } = await setUp();
  const first = await ask("alice", { input: CUE });
  const never = { id: `resp_${"0".repeat(32)}`, output: [{ id: `msg_${"0".repeat(36)}` }] };
  for (const next of [following, referring]) {
    const refusal = await ask(name, { ...next(first), ...fields }, headers);
    expect(refusal.error.code).toMatch(/_not_found$/);
    expect(refusal).toEqual(await ask(name, { ...next(never), ...fields }, headers));
    expect((await ask("alice", next(first))).status).toBe("completed");
    expect(lastTexts()).toEqual([CUE, ANSWER, "Again."]);
  }
});

test("users who share a cache do not share conversations, and a purge loses them", async () => {
  const { ask, gateway } = await setUp({ policies: { default: { scope: "tenant" } } });
  const first = await ask("alice", { input: CUE });
  expect((await ask("bob", following(first))).error.code).toBe("previous_response_not_found");
  expect((await ask("alice", following(first))).status).toBe("completed");

  await gateway.admin("purge", { tenant: "acme", user: "alice" });
  expect((await ask("alice", following(first))).error.code).toBe("previous_response_not_found");
});

test("the store holds neither text nor ids, and nothing at all after store: false", async () => {
  const state = scratchFolder();
  const { ask, gateway } = await setUp({ state });
  const records = () =>
    readdirSync(state, { recursive: true })
      .filter((path) => /responses.*json$/.test(path))
      .map((path) => path + readFileSync(join(state, path), "utf8"));

  const unstored = await ask("alice", { input: CUE, store: false });
  expect([unstored.store, records()]).toEqual([false, []]);
  expect((await ask("alice", following(unstored))).error.param).toBe("previous_response_id");

  const { id, output } = await ask("alice", { input: CUE });
  expect(records()).toHaveLength(2);
  const kept = records().join() + JSON.stringify(gateway.logs);
  for (const secret of [CUE, ANSWER, id.slice(5), output[0].id.slice(4, 36)]) {
    expect(kept).not.toContain(secret);
  }
});

test("a turn expires, unless it is used", async () => {
  const { ask } = await setUp();
  const [used, unused] = [await ask("alice", { input: CUE }), await ask("alice", { input: CUE })];
  const startMs = CALENDAR.nowMs();
  const now = vi.spyOn(CALENDAR, "nowMs").mockReturnValue(startMs + 1.5 * HOUR_MS);
  onTestFinished(() => now.mockRestore());
  await ask("alice", following(used));

  now.mockReturnValue(startMs + 3 * HOUR_MS);
  expect((await ask("alice", following(used))).status).toBe("completed");
  expect((await ask("alice", following(unused))).error.code).toBe("previous_response_not_found");
});

test("a user past its share is told, keeps its earlier turns, and takes no one else's room", async () => {
  const { ask, gateway } = await setUp({ limits: { storedResponseBytesPerHour: 40_000 } });
  const first = await ask("alice", { input: CUE });
  const long = await ask("alice", { input: CUE + "x".repeat(19_000) });
  expect([first.store, long.store, long.status]).toEqual([true, false, "completed"]);
  expect(await gateway.metric("unstored_responses_total", "rate_limited")).toBe(1);

  expect((await ask("bob", { input: CUE + "x".repeat(12_000) })).store).toBe(true);
  expect((await ask("alice", following(first))).status).toBe("completed");
});

test("stored turns count towards the bound on a body", async () => {
  const { ask } = await setUp({ limits: { maxBodyBytes: 10_000 } });
  const input = CUE + "x".repeat(6000);
  const first = await ask("alice", { input });
  const { error } = await ask("alice", { previous_response_id: first.id, input });
  expect(error.code).toBe("body_too_large");
});

test("a turn keeps its label, so a retraction reaches whatever follows it", async () => {
  const { ask, gateway } = await setUp();
  const kvfence = { labels: [{ sources: [{ id: "vault" }] }] };
  const second = await ask("alice", following(await ask("alice", { input: CUE, kvfence })));
  expect(second.kvfence.label.sources).toEqual([{ id: "vault" }]);

  await gateway.admin("retract", { tenant: "acme", source: "vault" });
  for (const next of [following, referring]) {
    expect((await ask("alice", next(second))).error).toBeDefined();
  }
});

test("a client that stops a reply can refer to the part that it got", async () => {
  const { ask, gateway, engine, lastTexts } = await setUp();
  engine.script("Go on", (response) => response.write(sse(textChunk("Once upon"))));
  const stream = await gateway
    .client("alice")
    .responses.create({ model: "m", input: "Go on", stream: true });
  let id: string;
  for await (const event of stream) {
    id = event.item_id;
    if (event.delta) break;
  }
  const next = referring({ output: [{ id }] });
  await expect.poll(async () => (await ask("alice", next)).status).toBe("completed");
  expect(lastTexts()).toEqual([CUE, "Once upon", "Again."]);
});

test("another gateway on the same Valkey continues the conversation", OUTSIDE, async (context) => {
  const state = (await startValkey(context)).url;
  const one = await setUp({ state, keys: [user("alice")] });
  const other = await setUp({ state, keys: [user("alice")] }, one.engine);
  const first = await one.ask("alice", { input: CUE });
  expect((await other.ask("alice", following(first))).status).toBe("completed");
  expect(other.lastTexts()).toEqual([CUE, ANSWER, "Again."]);
});
