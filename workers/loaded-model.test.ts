import { readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { workerSettingsSchema } from "../proto/worker/settings.ts";
import { scratchFolder } from "../testing/scratch.ts";
import { loadModel } from "./loaded-model.ts";
import { writeTinyModel } from "./model/tiny.ts";

const changeConfig = (changes) => (folder) => {
  const path = join(folder, "config.json");
  writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, "utf8")), ...changes }));
};

test.each([
  [/GPT2LMHeadModel.*not supported/, changeConfig({ architectures: ["GPT2LMHeadModel"] })],
  [/"yarn" is not supported/, changeConfig({ rope_scaling: { type: "yarn" } })],
  [/quantised weights/, changeConfig({ quantization_config: { bits: 4 } })],
  [/weights lack model.layers.3/, changeConfig({ num_hidden_layers: 4 })],
  [/config.json implies \[128,96\]/, changeConfig({ intermediate_size: 128 })],
  [
    /not a whole safetensors file/,
    (folder) => truncateSync(join(folder, "model.safetensors"), 50_000),
  ],
  [/tokenizer.json: no such file/, (folder) => rmSync(join(folder, "tokenizer.json"))],
  [
    /template does not parse/,
    (folder) => writeFileSync(join(folder, "chat_template.jinja"), "{% if"),
  ],
  [/execution provider "abacus"/, () => ({ executionProvider: "abacus" })],
])("refuses a model with an input error that says %s", async (message, damage) => {
  const source = scratchFolder();
  await writeTinyModel(source);
  const loading = loadModel(workerSettingsSchema.parse({ source, ...damage(source) }));
  await expect(loading).rejects.toMatchObject({
    name: "InputError",
    message: expect.stringMatching(message),
  });
});
