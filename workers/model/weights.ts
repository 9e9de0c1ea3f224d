import { InputError } from "../../proto/input/input-error.ts";
import type { Architecture } from "./architecture.ts";
import type { StoredTensor, StoredTensors } from "./safetensors.ts";

export const EMBEDDINGS = "model.embed_tokens.weight";

const BYTES_BY_DTYPE = { F32: 4, F16: 2, BF16: 2 } as const;

export interface Weight extends StoredTensor {
  readonly dtype: keyof typeof BYTES_BY_DTYPE;
}

/** Every tensor that a model of this architecture must have. */
export function weightShapes(model: Architecture): Map<string, number[]> {
  const { hiddenSize, feedForwardSize } = model;
  const linears: [block: string, name: string, outputs: number, inputs: number][] = [
    ["self_attn", "q_proj", model.heads * model.headSize, hiddenSize],
    ["self_attn", "k_proj", model.kvHeads * model.headSize, hiddenSize],
    ["self_attn", "v_proj", model.kvHeads * model.headSize, hiddenSize],
    ["self_attn", "o_proj", hiddenSize, model.heads * model.headSize],
    ["mlp", "gate_proj", feedForwardSize, hiddenSize],
    ["mlp", "up_proj", feedForwardSize, hiddenSize],
    ["mlp", "down_proj", hiddenSize, feedForwardSize],
  ];

  const shapes = new Map([[EMBEDDINGS, [model.vocabularySize, hiddenSize]]]);
  for (let layer = 0; layer < model.layers; layer++) {
    const prefix = `model.layers.${layer}`;
    shapes.set(`${prefix}.input_layernorm.weight`, [hiddenSize]);
    shapes.set(`${prefix}.post_attention_layernorm.weight`, [hiddenSize]);
    for (const name of model.normalisesHeads ? ["q_norm", "k_norm"] : []) {
      shapes.set(`${prefix}.self_attn.${name}.weight`, [model.headSize]);
    }
    for (const [block, name, outputs, inputs] of linears) {
      shapes.set(`${prefix}.${block}.${name}.weight`, [outputs, inputs]);
      if (model.biased.includes(name)) shapes.set(`${prefix}.${block}.${name}.bias`, [outputs]);
    }
  }
  shapes.set("model.norm.weight", [hiddenSize]);
  if (!model.tiedEmbeddings) shapes.set("lm_head.weight", [model.vocabularySize, hiddenSize]);
  return shapes;
}

/** The stored tensors that the architecture uses, each checked against it. */
export function checkedWeights(model: Architecture, stored: StoredTensors): Map<string, Weight> {
  const weights = new Map<string, Weight>();
  for (const [name, shape] of weightShapes(model)) {
    const tensor = stored.get(name);
    if (tensor === undefined) throw new InputError(`the model's weights lack ${name}`);
    if (!isFloat(tensor)) {
      throw new InputError(`${name} is stored as ${tensor.dtype}; the worker reads F32, F16, BF16`);
    }
    const lengthBytes = shape.reduce((total, size) => total * size, BYTES_BY_DTYPE[tensor.dtype]);
    if (tensor.shape.join() !== shape.join() || tensor.lengthBytes !== lengthBytes) {
      throw new InputError(`${name} has shape [${tensor.shape}]; config.json implies [${shape}]`);
    }
    weights.set(name, tensor);
  }
  return weights;
}

function isFloat(tensor: StoredTensor): tensor is Weight {
  return Object.hasOwn(BYTES_BY_DTYPE, tensor.dtype);
}
