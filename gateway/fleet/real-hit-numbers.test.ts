// @module-tag heavy
// What a padded reply says, on real engines. No test here looks at a clock.
import { expect, onTestFinished, test, vi } from "vitest";
import { freshText as freshWords } from "../../proto/support/filler-text.ts";
import { workerSettingsSchema } from "../../proto/worker/settings.ts";
import { ENGINE_KEY, startLlamaServer } from "../../testing/engines/llama-server.ts";
import { sharedEngine } from "../../testing/engines/python-engine.ts";
import { configOf, freshText, gatewayForTest, say, user } from "../../testing/gateway.ts";
import {
  ownerAndGuessHits,
  paddedPolicies,
  withCachedTokens,
} from "../../testing/padded-guesses.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { writeTinyModel } from "../../workers/model/tiny.ts";
import { startWorker } from "../../workers/server.ts";
import { Worker } from "../../workers/worker.ts";
import { assessDeployment } from "../commands/doctor/doctor.ts";
import { Model } from "./model.ts";

const policies = paddedPolicies("tenant");
const GUESSES = 20;
/** llama.cpp rounds alike in batches of under 64 tokens. */
const WORDS = 120;

const outcomesIn = ({ logs }) => logs.map(({ outcome }) => outcome);
const worker = (settings) => ({
  m: { engine: "embedded", source: "tiny", threads: 1, ...settings },
});

test.for([
  ["log probabilities", { logprobs: true, top_logprobs: 5, temperature: 0, max_tokens: 1 }],
  ["a seed alone", { seed: 1, temperature: 2, max_tokens: 48 }],
])("on llama.cpp, %s cannot tell right guesses from wrong ones", async ([, fields], context) => {
  const { url } = await startLlamaServer(context);
  const models = { m: { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY } };
  const gateway = await gatewayForTest({ models, policies });
  expect(outcomesIn(gateway)).toContain("differs");

  async function send(name, prompt, settings = { max_tokens: 1 }) {
    const { reply, cached } = await withCachedTokens(gateway, async () => {
      const response = await gateway.post(name, { messages: say(prompt), ...settings });
      expect(response.status).toBe(200);
      return JSON.stringify((await response.json()).choices);
    });
    return { reply, isHit: cached > WORDS - 10 };
  }
  /** A guess is sent twice. Its second reply is a hit's, so equal replies suggest that the first was too. */
  async function guess(isRight) {
    const counts = { ownerHits: 0, guessHits: 0, equalReplies: 0 };
    for (let trial = 0; trial < GUESSES; trial++) {
      const secret = freshWords(WORDS);
      await send("alice", secret);
      counts.ownerHits += (await send("alice", secret)).isHit;
      const text = isRight ? secret : freshWords(WORDS);
      const [first, second] = [await send("bob", text, fields), await send("bob", text, fields)];
      counts.guessHits += first.isHit;
      counts.equalReplies += first.reply === second.reply;
    }
    return counts;
  }

  const [right, wrong] = [await guess(true), await guess(false)];
  vi.spyOn(Model.prototype, "hitsMatchMisses").mockReturnValue(true);
  const undefended = await guess(true);
  console.log(JSON.stringify({ right, wrong, undefended }));
  for (const each of [right, wrong])
    expect(each).toMatchObject({ ownerHits: GUESSES, guessHits: 0 });
  // Sampled text is now and then the same in spite of other numbers.
  const chance = fields.seed === undefined ? 0 : GUESSES / 2;
  expect(Math.abs(right.equalReplies - wrong.equalReplies)).toBeLessThanOrEqual(chance);
  expect(undefended).toMatchObject({ guessHits: GUESSES, equalReplies: GUESSES });
  expect(undefended.equalReplies - wrong.equalReplies).toBeGreaterThan(chance);
});

test.for([
  ["0", false],
  ["1", true],
])(
  "on vLLM with VLLM_BATCH_INVARIANT=%s, a right guess hits: %s",
  async ([value, guess], context) => {
    const vllm = sharedEngine("vllm", [], { VLLM_BATCH_INVARIANT: value });
    onTestFinished(() => vllm.stop());
    const gateway = await gatewayForTest({ models: { m: await vllm.entry(context) }, policies });
    expect(outcomesIn(gateway).includes("differs")).toBe(!guess);
    expect(await ownerAndGuessHits(gateway)).toEqual({ owner: true, guess });
  },
);

test.for([{ weights: "int8" }, { lanes: ["acme"] }])(
  "the worker passes with %j",
  async (settings) => {
    const gateway = await gatewayForTest({ models: worker(settings), policies });
    expect(await ownerAndGuessHits(gateway)).toEqual({ owner: true, guess: true });
  },
);

// A lone token's attention then has one row, and ONNX Runtime has another kernel for that.
test("a worker whose heads share no keys differs, and keeps room for each padded user", async () => {
  const source = scratchFolder();
  await writeTinyModel(source, { num_key_value_heads: 3 });
  const flooders = ["bob", "carol", "dave", "erin", "frank"];
  const keys = ["alice", ...flooders].map((name) => user(name));
  const models = worker({ source, cacheTokens: 8192 });
  const gateway = await gatewayForTest({ models, keys, policies });
  expect(outcomesIn(gateway)).toContain("differs");
  for (const name of flooders) {
    for (let count = 0; count < 8; count++) await gateway.chat(name, say(freshText(400)));
  }
  expect(await ownerAndGuessHits(gateway)).toEqual({ owner: true, guess: false });
});

test("doctor compares on a worker in service, and leaves its reserves and its cache alone", async () => {
  const settings = workerSettingsSchema.parse({ source: "tiny", threads: 1, cacheTokens: 8192 });
  const token = "the-worker-token-for-tests";
  const running = await startWorker({ settings, token, listen: { host: "127.0.0.1", port: 0 } });
  onTestFinished(() => running.close(0));
  const models = {
    m: { engine: "worker", urls: [`grpc://127.0.0.1:${running.address.port}`], token },
  };
  const gateway = await gatewayForTest({ models, policies });
  const setReserves = vi.spyOn(Worker.prototype, "setReserves");

  const [{ promises }] = (await assessDeployment(configOf({ models, policies }))).models[0]
    .replicas;
  expect(promises.P5.how).toContain("all that its scope allows");
  expect(setReserves).not.toHaveBeenCalled();
  expect(await gateway.metric("worker_blocks", "idle")).toBe(0);
});
