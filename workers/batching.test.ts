import { expect, onTestFinished, test } from "vitest";
import { workerSettingsSchema } from "../proto/worker/settings.ts";
import { needRealModel, OUTSIDE } from "../testing/prerequisites.ts";
import { scratchFolder } from "../testing/scratch.ts";
import { SLOW } from "../testing/slow.ts";
import { loadModel } from "./loaded-model.ts";
import { readArchitecture } from "./model/architecture.ts";
import { writeTinyModel } from "./model/tiny.ts";
import { Decoder } from "./onnx/decoder.ts";
import { FreeRunning } from "./serving/free-running.ts";
import { decode, emptyStore, recordSteps } from "./testing/sequences.ts";
import { Worker } from "./worker.ts";

const PRECISIONS = ["fp32", "int8"];

const promptOf = (length, seed) =>
  Array.from({ length }, (_, index) => 97 + ((index * index + 7 * seed) % 26));

async function startLane(settings) {
  const model = await loadModel(
    workerSettingsSchema.parse({ source: "tiny", threads: 2, ...settings }),
  );
  onTestFinished(() => model.destroy());
  return { steps: recordSteps(model.runner), lane: new FreeRunning(model, 8) };
}

async function expectSameAloneAndTogether(settings) {
  const { lane, steps } = await startLane(settings);
  const requests = [5, 150, 17, 33, 64, 90, 1, 48].map((length, seed) => ({
    prompt: promptOf(length, seed),
    count: 12 + 2 * seed,
    tenant: `tenant ${seed}`,
    sampling: { temperature: seed % 2, seed, biases: [] },
  }));
  const alone = [];
  for (const request of requests) alone.push(await decode(lane, emptyStore(), request));

  const store = emptyStore();
  expect(await Promise.all(requests.map((request) => decode(lane, store, request)))).toEqual(alone);
  expect(Math.max(...steps.map((parts) => parts.length))).toBeGreaterThan(5);
}

test.each(PRECISIONS)("in %s, replies are the same alone and in a batch", (weights) =>
  expectSameAloneAndTogether({ weights }),
);

test("so are the default model's at 8 bits", OUTSIDE, async (context) => {
  await expectSameAloneAndTogether({ source: await needRealModel(context), weights: "int8" });
});

test.each(PRECISIONS)(
  "in %s, no bit of a request's logits depends on its neighbours",
  async (weights) => {
    const folder = scratchFolder();
    await writeTinyModel(folder);
    const architecture = readArchitecture(folder);
    const options = {
      folder,
      architecture,
      contextTokens: 512,
      threads: 2,
      executionProvider: "cpu",
    };
    const decoder = await Decoder.load({ ...options, weights });
    const own = { tokens: promptOf(20, 0), position: 0, pages: [0, 1] };
    const next = { tokens: [100], position: 20, pages: own.pages };
    const neighbour = { tokens: promptOf(45, 1), position: 0, pages: [2, 3, 4] };

    for (const chunk of [own, next]) {
      const lastRow = chunk.tokens.length - 1;
      const [alone] = await decoder.forward([chunk], [lastRow]);
      const [theirs, beside] = await decoder.forward([neighbour, chunk], [44, 45 + lastRow]);
      expect(beside).toEqual(alone);
      expect(theirs).not.toEqual(alone);
    }
  },
);

test(
  "a reply gets a token from every step while a long prompt is computed beside it",
  SLOW,
  async () => {
    const { lane, steps } = await startLane();
    const store = emptyStore();
    let long;
    const onToken = () => {
      long ??= decode(lane, store, { prompt: promptOf(640, 1), count: 1, tenant: "long" });
    };
    await decode(lane, store, { prompt: promptOf(8, 0), count: 30, onToken });
    await long;
    expect(steps).toHaveLength(30);
    expect(steps.filter((parts) => parts.length === 2)).toHaveLength(20);
  },
);

test("a tenant's prompt does not wait for the many that another sent first", SLOW, async () => {
  const { lane } = await startLane();
  const store = emptyStore();
  const finished = [];
  const send = async (tenant, seed) => {
    await decode(lane, store, { prompt: promptOf(512, seed), count: 1, tenant });
    finished.push(tenant);
  };
  const flood = [1, 2, 3, 4, 5, 6].map((seed) => send("flooder", seed));
  await Promise.all([...flood, send("neighbour", 0)]);
  expect(finished.indexOf("neighbour")).toBeLessThan(3);
});

test.each([0, 1])(
  "with %i lanes, 1,000 cancellations in mid-batch leave no block behind",
  SLOW,
  async (lanes) => {
    const settings = {
      source: "tiny",
      threads: 1,
      contextTokens: 512,
      maxRunningRequests: 16,
      lanes,
    };
    const worker = await Worker.start(workerSettingsSchema.parse(settings));
    onTestFinished(() => worker.close());
    const generate = (seed, maxOutputTokens, signal, send) => {
      const owner = { domain: "d", party: "p", accounts: [], purgeTags: [], revision: 0 };
      const text = String.fromCharCode(...promptOf(10 + (seed % 7) * 9, seed));
      const request = {
        text,
        owner,
        maxOutputTokens,
        stop: [],
        queuePath: ["t", "u"],
        laneNumber: lanes,
      };
      return worker.generate(request, signal, send);
    };

    const outcomes = [];
    for (let batch = 0; batch < 125; batch++) {
      // The others are then waiting, in their prompts, or inside the next step.
      const cancels = Array.from({ length: 8 }, () => new AbortController());
      const cancelAll = () => {
        for (const cancel of cancels) setImmediate(() => cancel.abort());
      };
      const replies = cancels.map(({ signal }, index) =>
        generate(8 * batch + index, 400, signal, index === batch % 8 ? cancelAll : () => {}),
      );
      outcomes.push(...(await Promise.allSettled(replies)));
    }

    expect(outcomes.map(({ reason }) => reason?.name)).toEqual(Array(1000).fill("AbortError"));
    expect(worker.stats()).toMatchObject({ pinnedBlocks: 0, workingBlocks: 0, runningRequests: 0 });
    const { signal } = new AbortController();
    expect(await generate(6, 2, signal, () => {})).toMatchObject({
      outputTokens: 2,
      cachedTokens: 48,
    });
  },
);
