import { dirname, sep } from "node:path";
import type * as Ort from "onnxruntime-node";
import { InputError, messageOf } from "../../proto/input/input-error.ts";
import type { Architecture } from "../model/architecture.ts";
import { locateTensors } from "../model/safetensors.ts";
import { checkedWeights } from "../model/weights.ts";
import type { KvBuffer } from "./kv-buffer.ts";
import { buildLlamaGraph, PORTS } from "./llama-graph.ts";
import { importRuntime } from "./runtime.ts";

export interface DecoderOptions {
  readonly folder: string;
  readonly architecture: Architecture;
  readonly contextTokens: number;
  readonly threads: number;
  readonly executionProvider: string;
}

/** A model loaded into ONNX Runtime. `forward` blocks its thread. */
export class Decoder {
  readonly #ort: typeof Ort;
  readonly #session: Ort.InferenceSession;

  private constructor(ort: typeof Ort, session: Ort.InferenceSession) {
    this.#ort = ort;
    this.#session = session;
  }

  static async load(options: DecoderOptions): Promise<Decoder> {
    const { architecture, contextTokens } = options;
    const weights = checkedWeights(architecture, await locateTensors(options.folder));
    const weightsFolder = commonFolder([...weights.values()].map((weight) => weight.path));
    const graph = buildLlamaGraph({ architecture, weights, weightsFolder, contextTokens });

    const ort = await importRuntime();
    try {
      const session = await ort.InferenceSession.create(graph, {
        executionProviders: [options.executionProvider],
        intraOpNumThreads: options.threads,
        logSeverityLevel: 3,
        // A memory plan is made and kept for every input shape, and ours vary without end.
        enableMemPattern: false,
        extra: {
          session: {
            model_external_initializers_file_folder_path: weightsFolder,
            // Threads that spin on after a step would starve the gateway beside them.
            force_spinning_stop: "1",
          },
        },
      });
      return new Decoder(ort, session);
    } catch (error) {
      throw new InputError(
        `ONNX Runtime could not load the model with the execution provider ` +
          `"${options.executionProvider}": ${messageOf(error)}`,
      );
    }
  }

  /** Runs `tokens` after the first `position` entries of `kv`, adds theirs, and returns logits. */
  async forward(kv: KvBuffer, position: number, tokens: readonly number[]): Promise<Float32Array> {
    const { Tensor } = this.#ort;
    const { layers, kvHeads, headSize } = kv.shape;
    const totalTokens = position + tokens.length;
    const positions = Int32Array.from(tokens, (_, offset) => position + offset);
    const feeds: Record<string, Ort.Tensor> = {
      [PORTS.tokens]: new Tensor(Int32Array.from(tokens), [1, tokens.length]),
      [PORTS.positions]: new Tensor(positions, [tokens.length]),
      [PORTS.lastPosition]: new Tensor(Int32Array.of(totalTokens - 1), [1]),
      [PORTS.totalTokens]: new Tensor(Int32Array.of(totalTokens), []),
    };
    const pastShape = [1, kvHeads, kv.capacityTokens, headSize];
    for (let index = 0; index < 2 * layers; index++) {
      feeds[PORTS.past(index)] = new Tensor(kv.tensor(index), pastShape);
    }

    const outputs = await this.#session.run(feeds);
    for (let index = 0; index < 2 * layers; index++) {
      kv.write(index, position, outputs[PORTS.added(index)]?.data as Float32Array);
    }
    return outputs[PORTS.logits]?.data as Float32Array;
  }
}

/** ONNX Runtime reads weights only from below one folder, and symbolic links may scatter them. */
function commonFolder(paths: readonly string[]): string {
  let folder = dirname(paths[0] ?? sep);
  while (folder !== dirname(folder) && paths.some((path) => !path.startsWith(folder + sep))) {
    folder = dirname(folder);
  }
  return folder;
}
