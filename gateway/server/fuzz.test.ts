// @module-tag slow
// Through HTTP, with the double as the engine. KVFENCE_FUZZ_RUNS and KVFENCE_FUZZ_SEED vary it.
import fc from "fast-check";
import { expect, test } from "vitest";
import { modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import {
  callChunk,
  finishChunk,
  reasoningChunk,
  textChunk,
} from "../../testing/engines/scripted-gateway.ts";
import { gatewayForTest, user } from "../../testing/gateway.ts";
import { endingOf } from "../../testing/load.ts";
import { mutatedBytes, mutatedJson } from "../../testing/mutations.ts";
import { REQUEST_BODIES } from "../../testing/request-bodies.ts";

const RUNS = {
  seed: Number(process.env.KVFENCE_FUZZ_SEED ?? 7),
  numRuns: Number(process.env.KVFENCE_FUZZ_RUNS ?? 250),
};
const OPTIONS = { timeout: 900_000 + 100 * RUNS.numRuns };
const HANG_MS = 30_000;
const PATHS = Object.keys(REQUEST_BODIES);

const token = {
  token: "Hé",
  logprob: -1,
  bytes: [72],
  top_logprobs: [{ token: "a", logprob: -2 }],
};
const CHUNKS = [
  reasoningChunk("Hm."),
  { choices: [{ index: 0, text: "Hé", delta: { content: "Hé" }, logprobs: { content: [token] } }] },
  textChunk("llo 🙂"),
  callChunk(0, '{"city":', "call_1"),
  callChunk(0, '"Oslo"}'),
  callChunk(1, "{}", "call_2"),
  finishChunk("tool_calls"),
];
const streamOf = (chunks) => `${[chunks].flat().map(sse).join("")}data: [DONE]\n\n`;

async function setUp() {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url], { healthIntervalMs: 1000 }),
    keys: [user("alice")],
  });
  const post = (path, body) =>
    gateway.post("alice", body, { path, signal: AbortSignal.timeout(HANG_MS) });
  async function expectUnharmed() {
    expect(gateway.logs.filter(({ msg }) => msg === "internal error")).toEqual([]);
    await expect.poll(() => gateway.metric("open_requests")).toBe(0);
    expect(await gateway.metric("buffered_bytes")).toBe(0);
  }
  return { engine, post, expectUnharmed };
}

test.each(PATHS)("%s answers or refuses any body, and never fails", OPTIONS, async (path) => {
  const { engine, post, expectUnharmed } = await setUp();
  const valid = REQUEST_BODIES[path];
  const control = await post(path, valid);
  expect(control.status, await control.text()).toBe(200);
  // Only now, since the control's tools have had to pass the probe.
  engine.script("", (response) => response.end(streamOf([textChunk("ok"), finishChunk("stop")])));

  const bodies = fc.oneof(
    { weight: 6, arbitrary: mutatedJson(valid).map((body) => JSON.stringify(body) ?? "") },
    { weight: 2, arbitrary: mutatedBytes(JSON.stringify(valid)) },
    { weight: 1, arbitrary: fc.uint8Array({ maxLength: 200 }) },
  );
  const statuses = new Set();
  const isAnswered = fc.asyncProperty(bodies, async (body) => {
    const response = await post(path, body);
    const text = await response.text();
    statuses.add(response.status);
    expect([200, 400, 404], text).toContain(response.status);
    if (!response.ok) expect(JSON.parse(text).error.message).toBeTypeOf("string");
  });
  await fc.assert(isAnswered, RUNS);
  expect([...statuses]).toEqual(expect.arrayContaining([200, 400]));
  await expectUnharmed();
});

test(
  "whatever an engine streams, the caller gets a whole reply or an engine's error",
  OPTIONS,
  async () => {
    const { engine, post, expectUnharmed } = await setUp();
    const streams = fc.oneof(
      { weight: 5, arbitrary: mutatedJson(CHUNKS).map(streamOf) },
      { weight: 3, arbitrary: mutatedBytes(streamOf(CHUNKS)) },
      { weight: 1, arbitrary: fc.uint8Array({ maxLength: 200 }) },
    );
    const statuses = new Set();
    const isAnswered = fc.asyncProperty(
      streams,
      fc.nat(),
      fc.constantFrom(...PATHS),
      fc.boolean(),
      async (stream, cut, path, isStreamed) => {
        const bytes = Buffer.from(stream);
        engine.script("Oslo", (response) => {
          const at = cut % (bytes.length + 1);
          response.write(bytes.subarray(0, at));
          setImmediate(() => response.end(bytes.subarray(at)));
        });
        const response = await post(path, { ...REQUEST_BODIES[path], stream: isStreamed });
        statuses.add(response.status);
        expect([200, 400, 502, 503]).toContain(response.status);
        if (path.endsWith("/chat/completions")) {
          expect(["broken", "truncated"]).not.toContain((await endingOf(response)).outcome);
        } else if (isStreamed && response.ok) {
          expect(await response.text()).toMatch(
            /\[DONE\]|"error"|message_stop|response\.(completed|incomplete|failed)/,
          );
        } else {
          expect(await response.json()).toBeTypeOf("object");
        }
      },
    );
    await fc.assert(isAnswered, { ...RUNS, numRuns: 2 * RUNS.numRuns });
    expect([...statuses]).toEqual(expect.arrayContaining([200, 502]));
    await expectUnharmed();
  },
);
