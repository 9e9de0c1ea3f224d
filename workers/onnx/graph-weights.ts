import { dirname, relative, sep } from "node:path";
import type { Weight } from "../model/weights.ts";
import type { GraphWriter } from "./graph-writer.ts";

/** Puts a model's weights into a graph, in the precision that it is to run in. */
export interface GraphWeights {
  has(name: string): boolean;
  /** A tensor in the type that its file has. */
  stored(graph: GraphWriter, name: string): string;
  /** `input` times several matrices at once, their outputs side by side. */
  product(graph: GraphWriter, input: string, names: readonly string[]): string;
}

/** The weights stay in their files, and ONNX Runtime folds their casts and transposes as it loads. */
export class FloatWeights implements GraphWeights {
  /** ONNX Runtime reads weights only from below one folder, and symbolic links may scatter them. */
  readonly folder: string;
  readonly #weights: ReadonlyMap<string, Weight>;

  constructor(weights: ReadonlyMap<string, Weight>) {
    this.#weights = weights;
    this.folder = commonFolder([...weights.values()].map(({ path }) => path));
  }

  has(name: string): boolean {
    return this.#weights.has(name);
  }

  describe(name: string): Weight {
    const weight = this.#weights.get(name);
    if (weight === undefined) throw new Error(`the graph needs ${name}, which was not checked for`);
    return weight;
  }

  stored(graph: GraphWriter, name: string): string {
    const { dtype, shape, path, offsetBytes, lengthBytes } = this.describe(name);
    const location = relative(this.folder, path);
    return graph.external(dtype, shape, { location, offset: offsetBytes, length: lengthBytes });
  }

  product(graph: GraphWriter, input: string, names: readonly string[]): string {
    return graph.apply("MatMul", [input, graph.apply("Transpose", [stacked(graph, this, names)])]);
  }
}

/** Tensors in fp32, one below another. */
export function stacked(
  graph: GraphWriter,
  weights: GraphWeights,
  names: readonly string[],
): string {
  const parts = names.map((name) => graph.cast(weights.stored(graph, name), "F32"));
  return graph.apply("Concat", parts, { integers: { axis: 0 } });
}

function commonFolder(paths: readonly string[]): string {
  let folder = dirname(paths[0] ?? sep);
  while (folder !== dirname(folder) && paths.some((path) => !path.startsWith(folder + sep))) {
    folder = dirname(folder);
  }
  return folder;
}
