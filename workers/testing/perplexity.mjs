// Compares the default model's perplexity in fp32 and at 8 bits, on the start of a text file.
// After `npm run build`: node workers/testing/perplexity.mjs FILE
import { readFileSync } from "node:fs";
import { BLOCK_TOKENS, DEFAULT_SOURCE, defaultThreads } from "../../dist/proto/worker/settings.js";
import { readArchitecture } from "../../dist/workers/model/architecture.js";
import { readGenerationConfig } from "../../dist/workers/model/generation-config.js";
import { hubFolder } from "../../dist/workers/model/hub.js";
import { Decoder } from "../../dist/workers/onnx/decoder.js";
import { startTextService } from "../../dist/workers/text/text-service.js";

const WINDOW_TOKENS = 512;
const WINDOW_COUNT = 20;
const TEXT_CHARACTERS = 6 * WINDOW_TOKENS * WINDOW_COUNT;

process.env.ORT_DISABLE_TELEMETRY = "1";
const folder = await hubFolder(DEFAULT_SOURCE, process.env);

async function windowsOf(path) {
  const text = readFileSync(path, "utf8").slice(0, TEXT_CHARACTERS);
  const options = { folder, contextTokens: TEXT_CHARACTERS, ...readGenerationConfig(folder) };
  const service = await startTextService({ ...options, timeoutFactor: 1 });
  const tokens = await service.encode([], { kind: "text", text }, new AbortController().signal);
  await service.destroy();
  const count = Math.min(WINDOW_COUNT, Math.floor(tokens.length / WINDOW_TOKENS));
  return Array.from({ length: count }, (_, index) =>
    tokens.slice(index * WINDOW_TOKENS, (index + 1) * WINDOW_TOKENS),
  );
}

function predictionOf(logits, token) {
  const largest = logits.reduce((most, logit) => Math.max(most, logit));
  const total = logits.reduce((sum, logit) => sum + Math.exp(logit - largest), 0);
  return { loss: Math.log(total) + largest - logits[token], likeliest: logits.indexOf(largest) };
}

async function predict(weights, windows) {
  const decoder = await Decoder.load({
    folder,
    architecture: readArchitecture(folder),
    contextTokens: WINDOW_TOKENS,
    threads: defaultThreads(),
    executionProvider: "cpu",
    weights,
  });
  const pages = [...Array(WINDOW_TOKENS / BLOCK_TOKENS).keys()];
  const predictions = [];
  for (const tokens of windows) {
    const rows = await decoder.forward([{ tokens, position: 0, pages }], [...tokens.keys()]);
    predictions.push(...tokens.slice(1).map((token, index) => predictionOf(rows[index], token)));
  }
  const meanLoss = predictions.reduce((sum, { loss }) => sum + loss, 0) / predictions.length;
  console.log(
    `${weights}: perplexity ${Math.exp(meanLoss).toFixed(3)} over ${predictions.length} tokens`,
  );
  return predictions.map(({ likeliest }) => likeliest);
}

const windows = await windowsOf(process.argv[2]);
const exact = await predict("fp32", windows);
const rounded = await predict("int8", windows);
const sameShare = exact.filter((token, index) => token === rounded[index]).length / exact.length;
console.log(`The likeliest token is the same at ${(100 * sameShare).toFixed(1)}% of positions.`);
