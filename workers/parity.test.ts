import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { DEFAULT_SOURCE, workerSettingsSchema } from "../proto/worker/settings.ts";
import { needRealModel, OUTSIDE } from "../testing/prerequisites.ts";
import { scratchFolder } from "../testing/scratch.ts";
import { loadModel } from "./loaded-model.ts";
import { writeTinyModel } from "./model/tiny.ts";
import { FreeRunning } from "./serving/free-running.ts";
import { decode, emptyStore } from "./testing/sequences.ts";

const readJson = (path) => JSON.parse(readFileSync(new URL(path, import.meta.url), "utf8"));
const REFERENCE = readJson("./fixtures/transformers-greedy.json").cases;
const VARIANTS = readJson("./testing/tiny-variants.json");

async function expectParity(source, cases) {
  const settings = workerSettingsSchema.parse({ source, threads: 1 });
  const model = await loadModel(settings);
  onTestFinished(() => model.destroy());
  const lane = new FreeRunning(model, cases.length);
  const greedy = (store, prompt, count) => decode(lane, store, { prompt, count });

  for (const { messages, prompt, output } of cases) {
    const chat = messages.map((message) => ({ ...message, toolCalls: [] }));
    const { signal } = new AbortController();
    expect(await model.text.encode([], { kind: "chat", messages: chat }, signal)).toEqual(prompt);

    const store = emptyStore();
    expect(await greedy(store, prompt, 32)).toEqual({ output, cachedTokens: 0 });
    const cachedTokens = 16 * Math.floor((prompt.length - 1) / 16);
    expect(await greedy(store, prompt, 32)).toEqual({ output, cachedTokens });

    // This prompt also hits on blocks that decode steps made.
    const resumed = await greedy(store, [...prompt, ...output.slice(0, 24)], 8);
    expect(resumed.output).toEqual(output.slice(24));
    expect(resumed.cachedTokens).toBeGreaterThan(prompt.length);
  }

  const store = emptyStore();
  const together = await Promise.all(cases.map(({ prompt }) => greedy(store, prompt, 32)));
  expect(together.map(({ output }) => output)).toEqual(cases.map(({ output }) => output));
}

test(
  "the default model's greedy tokens equal those of transformers, cold, cached and in a batch",
  OUTSIDE,
  async (context) => {
    expect(REFERENCE[DEFAULT_SOURCE]).toHaveLength(10);
    await expectParity(await needRealModel(context), REFERENCE[DEFAULT_SOURCE]);
  },
);

test.each(Object.keys(VARIANTS))("so do those of a seeded %s model", async (name) => {
  const folder = scratchFolder();
  await writeTinyModel(folder, VARIANTS[name]);
  await expectParity(folder, REFERENCE[name]);
});
