import { relative } from "node:path";
import type { Architecture } from "../model/architecture.ts";
import { rotaryTable } from "../model/rotary.ts";
import { EMBEDDINGS, type Weight } from "../model/weights.ts";
import { ELEMENT_TYPES, GraphWriter } from "./graph-writer.ts";

/** The graph's inputs and outputs. KV tensors are numbered: layer 0's K, its V, layer 1's K… */
export const PORTS = {
  tokens: "tokens",
  positions: "positions",
  lastPosition: "last_position",
  totalTokens: "total_tokens",
  past: (index: number): string => `past_${index}`,
  logits: "logits",
  added: (index: number): string => `added_${index}`,
};

export interface GraphOptions {
  readonly architecture: Architecture;
  readonly weights: ReadonlyMap<string, Weight>;
  /** The folder that the session will resolve weight files against. */
  readonly weightsFolder: string;
  readonly contextTokens: number;
}

/**
 * A decoder step: new tokens and past KV in; the last position's logits and the new positions'
 * KV out. Weights stay in their safetensors files, and ONNX Runtime folds their casts and
 * transposes as it loads.
 */
export function buildLlamaGraph(options: GraphOptions): Uint8Array {
  return new LlamaGraph(options).build();
}

class LlamaGraph {
  readonly #graph = new GraphWriter();
  readonly #options: GraphOptions;
  readonly #model: Architecture;
  readonly #rotaryTables: string[];

  constructor(options: GraphOptions) {
    this.#options = options;
    this.#model = options.architecture;
    const frequencies = this.#model.rotaryFrequencies;
    this.#rotaryTables = [Math.cos, Math.sin].map((wave) => {
      const table = rotaryTable(frequencies, options.contextTokens, wave);
      return this.#graph.floats(table, [options.contextTokens, frequencies.length]);
    });
  }

  build(): Uint8Array {
    const graph = this.#graph;
    graph.input(PORTS.tokens, "I32", [1, "new"]);
    graph.input(PORTS.positions, "I32", ["new"]);
    graph.input(PORTS.lastPosition, "I32", [1]);
    graph.input(PORTS.totalTokens, "I32", []);

    let hidden = this.#toFloat(graph.apply("Gather", [this.#stored(EMBEDDINGS), PORTS.tokens]));
    for (let layer = 0; layer < this.#model.layers; layer++) {
      hidden = graph.apply("Add", [hidden, this.#attention(hidden, layer)]);
      // The last layer's KV is out by now, and only the last position's logits are wanted.
      if (layer === this.#model.layers - 1) {
        hidden = graph.apply("Gather", [hidden, graph.integers(-1)], { integers: { axis: 1 } });
      }
      hidden = graph.apply("Add", [hidden, this.#feedForward(hidden, layer)]);
    }

    const head = this.#model.tiedEmbeddings ? "model.embed_tokens" : "lm_head";
    const logits = this.#linear(this.#normalise(hidden, "model.norm"), [head]);
    graph.node("Identity", [logits], [PORTS.logits]);
    graph.output(PORTS.logits);
    return graph.encode();
  }

  #attention(hidden: string, layer: number): string {
    const graph = this.#graph;
    const { heads, kvHeads, headSize } = this.#model;
    const prefix = `model.layers.${layer}`;
    const packed = this.#linear(
      this.#normalise(hidden, `${prefix}.input_layernorm`),
      ["q_proj", "k_proj", "v_proj"].map((name) => `${prefix}.self_attn.${name}`),
    );

    const indexes = [2 * layer, 2 * layer + 1];
    const past = indexes.map((index) =>
      graph.input(PORTS.past(index), "F32", [1, kvHeads, "capacity", headSize]),
    );
    const attended = graph.newName();
    const present = indexes.map((index) => `present_${index}`);
    graph.node(
      "GroupQueryAttention",
      [packed, "", "", ...past, PORTS.lastPosition, PORTS.totalTokens, ...this.#rotaryTables],
      [attended, ...present],
      { microsoft: true, integers: { num_heads: heads, kv_num_heads: kvHeads, do_rotary: 1 } },
    );

    // The binding copies every output, so only the new positions leave the graph.
    for (const index of indexes) {
      const inputs = [`present_${index}`, PORTS.positions];
      graph.node("Gather", inputs, [PORTS.added(index)], { integers: { axis: 2 } });
      graph.output(PORTS.added(index));
    }
    return this.#linear(attended, [`${prefix}.self_attn.o_proj`]);
  }

  #feedForward(hidden: string, layer: number): string {
    const graph = this.#graph;
    const prefix = `model.layers.${layer}`;
    const input = this.#normalise(hidden, `${prefix}.post_attention_layernorm`);
    const gate = this.#linear(input, [`${prefix}.mlp.gate_proj`]);
    const activated = graph.apply("Mul", [gate, graph.apply("Sigmoid", [gate])]);
    const gated = graph.apply("Mul", [activated, this.#linear(input, [`${prefix}.mlp.up_proj`])]);
    return this.#linear(gated, [`${prefix}.mlp.down_proj`]);
  }

  #normalise(input: string, name: string): string {
    const scale = this.#toFloat(this.#stored(`${name}.weight`));
    return this.#graph.apply("SimplifiedLayerNormalization", [input, scale], {
      floats: { epsilon: this.#model.normEpsilon },
    });
  }

  /** One matrix product for several layers that share an input, their outputs side by side. */
  #linear(input: string, names: readonly string[]): string {
    const graph = this.#graph;
    const stack = (suffix: string): string => {
      const parts = names.map((name) => this.#toFloat(this.#stored(`${name}.${suffix}`)));
      return graph.apply("Concat", parts, { integers: { axis: 0 } });
    };
    const product = graph.apply("MatMul", [input, graph.apply("Transpose", [stack("weight")])]);
    const hasBias = this.#options.weights.has(`${names[0]}.bias`);
    return hasBias ? graph.apply("Add", [product, stack("bias")]) : product;
  }

  #toFloat(value: string): string {
    return this.#graph.apply("Cast", [value], { integers: { to: ELEMENT_TYPES.F32 } });
  }

  #stored(name: string): string {
    const weight = this.#options.weights.get(name);
    if (weight === undefined) throw new Error(`the graph needs ${name}, which was not checked for`);
    return this.#graph.external(weight.dtype, weight.shape, {
      location: relative(this.#options.weightsFolder, weight.path),
      offset: weight.offsetBytes,
      length: weight.lengthBytes,
    });
  }
}
