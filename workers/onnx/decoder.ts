import type * as Ort from "onnxruntime-node";
import { InputError, messageOf } from "../../proto/input/input-error.ts";
import type { WorkerSettings } from "../../proto/worker/settings.ts";
import type { Architecture } from "../model/architecture.ts";
import { locateTensors } from "../model/safetensors.ts";
import { checkedWeights } from "../model/weights.ts";
import { FloatWeights } from "./graph-weights.ts";
import { Int8Weights } from "./int8-weights.ts";
import { KvPool, rowOf } from "./kv-pool.ts";
import { buildLlamaGraph, PORTS } from "./llama-graph.ts";
import { attentionInputs, type Chunk } from "./paged-attention.ts";
import { importRuntime } from "./runtime.ts";

export interface DecoderOptions extends Pick<WorkerSettings, "weights" | "executionProvider"> {
  readonly folder: string;
  readonly architecture: Architecture;
  readonly contextTokens: number;
  readonly threads: number;
}

/** A model loaded into ONNX Runtime, and its KV. `forward` blocks its thread. */
export class Decoder {
  readonly #ort: typeof Ort;
  readonly #session: Ort.InferenceSession;
  readonly #model: Architecture;
  readonly #pool: KvPool;

  private constructor(ort: typeof Ort, session: Ort.InferenceSession, model: Architecture) {
    this.#ort = ort;
    this.#session = session;
    this.#model = model;
    this.#pool = new KvPool(model);
  }

  static async load(options: DecoderOptions): Promise<Decoder> {
    const { architecture, folder } = options;
    const floats = new FloatWeights(checkedWeights(architecture, await locateTensors(folder)));
    const ort = await importRuntime();
    try {
      return new Decoder(ort, await loadSession(ort, floats, options), architecture);
    } catch (error) {
      throw new InputError(
        `ONNX Runtime could not load the model with the execution provider ` +
          `"${options.executionProvider}": ${messageOf(error)}`,
      );
    }
  }

  /**
   * Runs the chunks together, and writes their KV to their pages. Returns the logits of each of
   * `outputRows`, which count through all the chunks' tokens.
   */
  async forward(chunks: readonly Chunk[], outputRows: readonly number[]): Promise<Float32Array[]> {
    this.#pool.reach(chunks.flatMap(({ pages }) => pages).reduce((a, b) => Math.max(a, b)));
    const outputs = await this.#session.run(this.#feeds(chunks, outputRows));

    const rows = chunks.flatMap((chunk) => positionsOf(chunk).map((at) => rowOf(chunk.pages, at)));
    for (const index of this.#pool.tensors.keys()) {
      this.#pool.write(index, rows, outputs[PORTS.added(index)]?.data as Float32Array);
    }
    const logits = outputs[PORTS.logits]?.data as Float32Array;
    const width = this.#model.vocabularySize;
    return outputRows.map((_, index) => logits.subarray(index * width, (index + 1) * width));
  }

  #feeds(chunks: readonly Chunk[], outputRows: readonly number[]): Record<string, Ort.Tensor> {
    const { Tensor } = this.#ort;
    const { headSize } = this.#model;
    const tokens = Int32Array.from(chunks.flatMap((chunk) => chunk.tokens));
    const positions = BigInt64Array.from(chunks.flatMap(positionsOf), BigInt);
    const feeds: Record<string, Ort.Tensor> = {
      [PORTS.tokens]: new Tensor(tokens, [1, tokens.length]),
      [PORTS.positions]: new Tensor(positions, [1, tokens.length]),
      [PORTS.outputRows]: new Tensor(Int32Array.from(outputRows)),
    };
    for (const [name, { data, dims }] of Object.entries(attentionInputs(this.#model, chunks))) {
      feeds[name] = new Tensor(data as Float32Array, dims);
    }
    for (const [index, tensor] of this.#pool.tensors.entries()) {
      feeds[PORTS.pool(index)] = new Tensor(tensor, [tensor.length / headSize, headSize]);
    }
    return feeds;
  }
}

function positionsOf({ tokens, position }: Chunk): number[] {
  return tokens.map((_, offset) => position + offset);
}

async function loadSession(
  { InferenceSession }: typeof Ort,
  floats: FloatWeights,
  options: DecoderOptions,
): Promise<Ort.InferenceSession> {
  const common: Ort.InferenceSession.SessionOptions = {
    intraOpNumThreads: options.threads,
    logSeverityLevel: 3,
    // A memory plan is made and kept for every input shape, and ours vary without end.
    enableMemPattern: false,
    extra: {
      session: {
        model_external_initializers_file_folder_path: floats.folder,
        // Threads that spin on after a step would starve the gateway beside them.
        force_spinning_stop: "1",
      },
    },
  };
  const int8 = options.weights === "int8" ? new Int8Weights(floats) : undefined;
  const graph = buildLlamaGraph({ ...options, weights: int8 ?? floats });
  const externalData = await int8?.convert((converter) =>
    InferenceSession.create(converter, { ...common, graphOptimizationLevel: "disabled" }),
  );
  const executionProviders = [options.executionProvider];
  return InferenceSession.create(graph, {
    ...common,
    executionProviders,
    ...(externalData && { externalData }),
  });
}
