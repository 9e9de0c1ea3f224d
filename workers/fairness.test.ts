import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { workerSettingsSchema } from "../proto/worker/settings.ts";
import { scratchFolder } from "../testing/scratch.ts";
import { SLOW } from "../testing/slow.ts";
import { loadModel } from "./loaded-model.ts";
import { writeTinyModel } from "./model/tiny.ts";
import { FreeRunning } from "./serving/free-running.ts";
import { Worker } from "./worker.ts";

async function startWorker(source) {
  const settings = workerSettingsSchema.parse({ source, threads: 1 });
  const model = await loadModel(settings);
  const worker = new Worker(model, new FreeRunning(model, settings.maxRunningRequests), settings);
  const cancel = new AbortController();
  const requests = [];
  onTestFinished(async () => {
    cancel.abort();
    // Spares the wait for a runaway schema's deadline.
    await model.text.destroy();
    await Promise.allSettled(requests);
    await worker.close();
  });
  const send = (method, fields) => {
    const signal = AbortSignal.any([cancel.signal]);
    requests.push(worker[method]({ stop: [], laneNumber: 0, ...fields }, signal, () => {}));
    return requests.at(-1);
  };
  return { send, signal: cancel.signal };
}

test(
  "a tenant that loops on a runaway schema does not hold up a neighbour's reply",
  SLOW,
  async () => {
    const { send, signal } = await startWorker("tiny");
    const generate = (path, schema) => {
      const messages = [{ role: "user", content: "Hello", toolCalls: [] }];
      const chat = { messages, tools: [], responseSchema: JSON.stringify(schema) };
      return send("generate", { queuePath: path, chat, maxOutputTokens: 20 });
    };
    const runaway = { type: "string", pattern: "((a{1,999}){1,999}){1,999}" };
    let refusalCount = 0;
    const twoRefusals = new Promise((resolve) => {
      const loop = async (user) => {
        while (!signal.aborted) {
          await generate(["sender", user], runaway).catch(() => {});
          if (++refusalCount === 2) resolve("two of the sender's requests ended first");
        }
      };
      for (let user = 0; user < 10; user++) void loop(`user${user}`);
    });

    const neighbour = generate(["neighbour", "alice"], { type: "string", minLength: 30 });
    expect(await Promise.race([neighbour, twoRefusals])).toMatchObject({ outputTokens: 20 });
  },
);

/** Like a real model's, its vocabulary has tokens for runs of up to 64 spaces. */
async function modelWithSpaceTokens() {
  const folder = scratchFolder();
  const halves = [1, 2, 4, 8, 16, 32].map((length) => "Ġ".repeat(length));
  await writeTinyModel(folder, {
    vocab_size: 258 + halves.length,
    max_position_embeddings: 32_768,
  });
  const path = join(folder, "tokenizer.json");
  const tokenizer = JSON.parse(readFileSync(path, "utf8"));
  for (const [index, half] of halves.entries()) {
    tokenizer.model.vocab[half + half] = 258 + index;
    tokenizer.model.merges.push([half, half]);
  }
  writeFileSync(path, JSON.stringify(tokenizer));
  return folder;
}

test(
  "98,000 spaces are tokenised after a neighbour's later prompt, and in full",
  SLOW,
  async () => {
    const { send } = await startWorker(await modelWithSpaceTokens());
    const counts = [];
    const count = async (path, text) => {
      counts.push((await send("countTokens", { queuePath: path, text })).promptTokens);
    };
    await Promise.all([
      count(["sender", "bob"], " ".repeat(98_000)),
      count(["neighbour", "alice"], "Hello"),
    ]);
    expect(counts).toEqual([5, 1532]);
  },
);
