import type { Architecture } from "../model/architecture.ts";
import { rotaryTable } from "../model/rotary.ts";
import { EMBEDDINGS } from "../model/weights.ts";
import { type GraphWeights, stacked } from "./graph-weights.ts";
import { GraphWriter } from "./graph-writer.ts";
import { addAttention, declareAttentionInputs } from "./paged-attention.ts";

/** The graph's inputs and outputs. KV tensors are numbered: layer 0's K, its V, layer 1's K… */
export const PORTS = {
  tokens: "tokens",
  positions: "positions",
  /** The tokens whose logits are wanted. */
  outputRows: "output_rows",
  pool: (index: number): string => `pool_${index}`,
  logits: "logits",
  added: (index: number): string => `added_${index}`,
};

export interface GraphOptions {
  readonly architecture: Architecture;
  readonly weights: GraphWeights;
  readonly contextTokens: number;
}

/**
 * One step for a batch: every chunk's tokens in one row, and the KV pool, in; the wanted logits and
 * the new positions' KV out. All tokens pass through each matrix together, which is what batching gains.
 */
export function buildLlamaGraph(options: GraphOptions): Uint8Array {
  return new LlamaGraph(options).build();
}

class LlamaGraph {
  readonly #graph = new GraphWriter();
  readonly #weights: GraphWeights;
  readonly #model: Architecture;
  readonly #rotaryTables: string[];

  constructor({ architecture, weights, contextTokens }: GraphOptions) {
    this.#weights = weights;
    this.#model = architecture;
    const frequencies = architecture.rotaryFrequencies;
    this.#rotaryTables = [Math.cos, Math.sin].map((wave) => {
      const table = rotaryTable(frequencies, contextTokens, wave);
      return this.#graph.floats(table, [contextTokens, frequencies.length]);
    });
  }

  build(): Uint8Array {
    const graph = this.#graph;
    graph.input(PORTS.tokens, "I32", [1, "tokens"]);
    graph.input(PORTS.positions, "I64", [1, "tokens"]);
    graph.input(PORTS.outputRows, "I32", ["outputs"]);
    declareAttentionInputs(graph, this.#model);

    const embeddings = this.#weights.stored(graph, EMBEDDINGS);
    let hidden = graph.cast(graph.apply("Gather", [embeddings, PORTS.tokens]), "F32");
    for (let layer = 0; layer < this.#model.layers; layer++) {
      hidden = graph.apply("Add", [hidden, this.#attention(hidden, layer)]);
      // The last layer's KV is out by now, and only some tokens' logits are wanted.
      if (layer === this.#model.layers - 1) {
        hidden = graph.apply("Gather", [hidden, PORTS.outputRows], { integers: { axis: 1 } });
      }
      hidden = graph.apply("Add", [hidden, this.#feedForward(hidden, layer)]);
    }

    const head = this.#model.tiedEmbeddings ? "model.embed_tokens" : "lm_head";
    graph.output(PORTS.logits, this.#linear(this.#normalise(hidden, "model.norm"), [head]));
    return graph.encode();
  }

  #attention(hidden: string, layer: number): string {
    const graph = this.#graph;
    const { heads, kvHeads, headSize } = this.#model;
    const prefix = `model.layers.${layer}.self_attn`;
    const packed = this.#linear(
      this.#normalise(hidden, `model.layers.${layer}.input_layernorm`),
      ["q_proj", "k_proj", "v_proj"].map((name) => `${prefix}.${name}`),
    );
    const sizes = [heads * headSize, kvHeads * headSize, kvHeads * headSize] as const;
    const [plainQueries, plainKeys, values] = graph.split(packed, 2, sizes);
    const queries = this.#rotate(plainQueries, heads, `${prefix}.q_norm`);
    const keys = this.#rotate(plainKeys, kvHeads, `${prefix}.k_norm`);

    const exchange = (index: number, added: string): string => {
      graph.output(PORTS.added(index), added);
      return graph.input(PORTS.pool(index), "F32", ["pool_heads", headSize]);
    };
    const pools = [exchange(2 * layer, keys), exchange(2 * layer + 1, values)] as const;
    const byHead = (rows: string, count: number): string =>
      this.#swapTokensAndHeads(graph.reshape(rows, [1, -1, count, headSize]));
    const inputs = {
      queries: byHead(queries, heads),
      keys: byHead(keys, kvHeads),
      values: byHead(values, kvHeads),
    };
    const attended = this.#swapTokensAndHeads(addAttention(graph, this.#model, inputs, pools));
    return this.#linear(graph.reshape(attended, [1, -1, heads * headSize]), [`${prefix}.o_proj`]);
  }

  #rotate(rows: string, headCount: number, normName: string): string {
    const graph = this.#graph;
    const { headSize, normalisesHeads } = this.#model;
    let input = rows;
    if (normalisesHeads) {
      const normalised = this.#normalise(graph.reshape(rows, [1, -1, headSize]), normName);
      input = graph.reshape(normalised, [1, -1, headCount * headSize]);
    }
    return graph.apply("RotaryEmbedding", [input, ...this.#rotaryTables, PORTS.positions], {
      integers: { num_heads: headCount },
    });
  }

  #swapTokensAndHeads(value: string): string {
    return this.#graph.apply("Transpose", [value], { integers: { perm: [0, 2, 1, 3] } });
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
    const scale = stacked(this.#graph, this.#weights, [`${name}.weight`]);
    return this.#graph.apply("RMSNormalization", [input, scale], {
      floats: { epsilon: this.#model.normEpsilon },
    });
  }

  /** One matrix product for several layers that share an input, their outputs side by side. */
  #linear(input: string, names: readonly string[]): string {
    const graph = this.#graph;
    const matrices = names.map((name) => `${name}.weight`);
    const product = this.#weights.product(graph, input, matrices);
    const biases = names.map((name) => `${name}.bias`).filter((name) => this.#weights.has(name));
    if (biases.length === 0) return product;
    return graph.apply("Add", [product, stacked(graph, this.#weights, biases)]);
  }
}
