import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Of the test engines' model. */
const [HIDDEN_SIZE, LAYER_COUNT] = [576, 2];
const RANK = 8;

/** Writes a LoRA adapter in PEFT's format. Its weights are noise, loud enough to change any reply. */
export function writeAdapter(folder, seed = 0) {
  const shapes = { A: [RANK, HIDDEN_SIZE], B: [HIDDEN_SIZE, RANK] };
  const tensorBytes = RANK * HIDDEN_SIZE * Float32Array.BYTES_PER_ELEMENT;
  const header = {};
  let sizeBytes = 0;
  for (let layer = 0; layer < LAYER_COUNT; layer++) {
    for (const [half, shape] of Object.entries(shapes)) {
      const name = `base_model.model.model.layers.${layer}.self_attn.o_proj.lora_${half}.weight`;
      header[name] = { dtype: "F32", shape, data_offsets: [sizeBytes, sizeBytes + tensorBytes] };
      sizeBytes += tensorBytes;
    }
  }
  const length = sizeBytes / Float32Array.BYTES_PER_ELEMENT;
  const weights = Float32Array.from({ length }, (_, index) => Math.sin(index * index + seed));
  const json = Buffer.from(JSON.stringify(header));
  const jsonLength = Buffer.alloc(8);
  jsonLength.writeBigUInt64LE(BigInt(json.length));

  mkdirSync(folder, { recursive: true });
  const file = Buffer.concat([jsonLength, json, Buffer.from(weights.buffer)]);
  writeFileSync(join(folder, "adapter_model.safetensors"), file);
  const config = { peft_type: "LORA", r: RANK, lora_alpha: 32, target_modules: ["o_proj"] };
  writeFileSync(join(folder, "adapter_config.json"), JSON.stringify(config));
  return folder;
}
