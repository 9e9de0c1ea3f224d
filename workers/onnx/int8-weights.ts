import { createReadStream } from "node:fs";
import { buffer as readAll } from "node:stream/consumers";
import type * as Ort from "onnxruntime-node";
import type { Weight } from "../model/weights.ts";
import { type FloatWeights, type GraphWeights, stacked } from "./graph-weights.ts";
import { type ElementType, GraphWriter } from "./graph-writer.ts";

/** This many weights in a row share a scale. */
const GROUP_SIZE = 64;
const LARGEST_LEVEL = 127;
const ZERO_LEVEL = 128;
/** Keeps a group of zeros from being divided by zero. */
const SMALLEST_SCALE = 1e-30;
/** Multiplies in 8 bits too. Each token's activations get their own scales, so requests share none. */
const INT8_ACCURACY_LEVEL = 4;

export type LoadSession = (graph: Uint8Array) => Promise<Ort.InferenceSession>;

/** Bytes that a session takes for a file of that name. */
export interface MemoryFile {
  readonly path: string;
  readonly data: Uint8Array;
}

/**
 * Rounds each matrix to 8 bits. A small graph does that for one matrix at a time, so the model is
 * never whole in fp32.
 */
export class Int8Weights implements GraphWeights {
  readonly #floats: FloatWeights;
  /** Each output of these is a file that the model's graph refers to. */
  readonly #converters: GraphWriter[] = [];
  /** A session that takes any file from memory takes all from there, so these are read too. */
  readonly #unconverted = new Map<string, Weight>();

  constructor(floats: FloatWeights) {
    this.#floats = floats;
  }

  has(name: string): boolean {
    return this.#floats.has(name);
  }

  stored(graph: GraphWriter, name: string): string {
    const weight = this.#floats.describe(name);
    this.#unconverted.set(name, weight);
    return graph.external(weight.dtype, weight.shape, { location: name });
  }

  product(graph: GraphWriter, input: string, names: readonly string[]): string {
    const shapes = names.map((name) => this.#floats.describe(name).shape);
    const outputs = shapes.reduce((sum, [rows = 0]) => sum + rows, 0);
    const inputs = shapes[0]?.[1] ?? 0;
    const groups = Math.ceil(inputs / GROUP_SIZE);

    const converter = new GraphWriter("converter");
    this.#converters.push(converter);
    const padding = converter.integers(0, 0, 0, groups * GROUP_SIZE - inputs);
    const padded = converter.apply("Pad", [stacked(converter, this.#floats, names), padding]);
    const { levels, scales } = quantise(converter, converter.reshape(padded, [-1, GROUP_SIZE]));

    const converted = (value: string, type: ElementType, dims: number[]): string => {
      const location = graph.newName();
      converter.output(location, value, type);
      return graph.external(type, dims, { location });
    };
    const matrix = [
      converted(levels, "U8", [outputs, groups, GROUP_SIZE]),
      converted(scales, "F32", [outputs, groups]),
    ];
    const integers = {
      K: inputs,
      N: outputs,
      bits: 8,
      block_size: GROUP_SIZE,
      accuracy_level: INT8_ACCURACY_LEVEL,
    };
    return graph.apply("MatMulNBits", [input, ...matrix], { microsoft: true, integers });
  }

  /** Once the model's graph is written: the files that it needs. */
  async convert(loadSession: LoadSession): Promise<MemoryFile[]> {
    const files: MemoryFile[] = [];
    for (const [name, { path, offsetBytes, lengthBytes }] of this.#unconverted) {
      const range = { start: offsetBytes, end: offsetBytes + lengthBytes - 1 };
      files.push({ path: name, data: await readAll(createReadStream(path, range)) });
    }
    for (const converter of this.#converters) {
      const session = await loadSession(converter.encode());
      for (const [path, tensor] of Object.entries(await session.run({}))) {
        const { buffer, byteOffset, byteLength } = tensor.data as Uint8Array | Float32Array;
        files.push({ path, data: new Uint8Array(buffer, byteOffset, byteLength) });
      }
      await session.release();
    }
    return files;
  }
}

/** Scales each row of `groups` so that its largest weight is the largest level. */
function quantise(graph: GraphWriter, groups: string): { levels: string; scales: string } {
  const scalar = (value: number): string => graph.floats(Float32Array.of(value), []);
  const largest = graph.apply("ReduceMax", [graph.apply("Abs", [groups]), graph.integers(1)]);
  const exactScales = graph.apply("Div", [largest, scalar(LARGEST_LEVEL)]);
  const scales = graph.apply("Max", [exactScales, scalar(SMALLEST_SCALE)]);
  const signed = graph.apply("Round", [graph.apply("Div", [groups, scales])]);
  return { levels: graph.cast(graph.apply("Add", [signed, scalar(ZERO_LEVEL)]), "U8"), scales };
}
