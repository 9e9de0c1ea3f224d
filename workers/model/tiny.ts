import { createHash } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { BYTE_CHARACTERS } from "../text/token-bytes.ts";
import { type Architecture, readArchitecture } from "./architecture.ts";
import { type FloatTensor, WEIGHTS_FILE, writeSafetensors } from "./safetensors.ts";
import { weightShapes } from "./weights.ts";

const CONTROL_TOKENS = ["<|im_start|>", "<|im_end|>"];
const VOCABULARY_SIZE = BYTE_CHARACTERS.length + CONTROL_TOKENS.length;

const CONFIG = {
  architectures: ["LlamaForCausalLM"],
  model_type: "llama",
  num_hidden_layers: 3,
  hidden_size: 96,
  intermediate_size: 256,
  num_attention_heads: 3,
  num_key_value_heads: 1,
  vocab_size: VOCABULARY_SIZE,
  max_position_embeddings: 16_384,
  rms_norm_eps: 1e-5,
  tie_word_embeddings: false,
  eos_token_id: VOCABULARY_SIZE - 1,
};

const CHAT_TEMPLATE =
  "{% for message in messages %}" +
  "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}" +
  "{% endfor %}" +
  "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

/**
 * Writes `tiny` as an ordinary model folder: seeded random weights and one token per byte. It
 * says only lower-case letters and spaces, and never ends a reply by itself.
 */
export async function writeTinyModel(folder: string, configChanges: object = {}): Promise<void> {
  const tokenIds = Array.from({ length: VOCABULARY_SIZE }, (_, id) => id);
  const files = {
    "config.json": { ...CONFIG, ...configChanges },
    "tokenizer.json": byteTokenizer(),
    "tokenizer_config.json": { chat_template: CHAT_TEMPLATE, eos_token: CONTROL_TOKENS[1] },
    "generation_config.json": {
      suppress_tokens: tokenIds.filter((id) => !/[a-z ]/.test(String.fromCharCode(id))),
    },
  };
  for (const [name, content] of Object.entries(files)) {
    await writeFile(join(folder, name), JSON.stringify(content));
  }
  await writeSafetensors(join(folder, WEIGHTS_FILE), seededWeights(readArchitecture(folder)));
}

function byteTokenizer(): object {
  const byteLevel = {
    type: "ByteLevel",
    add_prefix_space: false,
    trim_offsets: false,
    use_regex: true,
  };
  return {
    version: "1.0",
    added_tokens: CONTROL_TOKENS.map((content, index) => ({
      id: BYTE_CHARACTERS.length + index,
      content,
      special: true,
      normalized: false,
      single_word: false,
      lstrip: false,
      rstrip: false,
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: {
      type: "BPE",
      vocab: Object.fromEntries(BYTE_CHARACTERS.map((character, byte) => [character, byte])),
      merges: [],
    },
  };
}

function seededWeights(architecture: Architecture): Map<string, FloatTensor> {
  const tensors = new Map<string, FloatTensor>();
  for (const [name, shape] of weightShapes(architecture)) {
    const count = shape.reduce((product, size) => product * size);
    const noise = createHash("shake128", { outputLength: count }).update(name).digest();
    // Wide enough that attention is sharp, so that the output depends on the whole prompt.
    const spread = 3 / Math.sqrt(shape.at(-1) ?? 1);
    const centre = name.includes("norm") ? 1 : 0;
    const values = Float32Array.from(noise, (byte) => centre + (byte / 127.5 - 1) * spread);
    tensors.set(name, { shape, values });
  }
  return tensors;
}
