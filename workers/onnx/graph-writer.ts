import protobuf from "protobufjs";

/** The fields of ONNX's model format that a graph of ours uses. */
const SCHEMA = `
  syntax = "proto2";
  message Attribute { optional string name = 1; optional float f = 2; optional int64 i = 3;
                      optional Graph g = 6; repeated int64 ints = 8; optional int32 type = 20; }
  message Node { repeated string input = 1; repeated string output = 2; optional string name = 3;
                 optional string opType = 4; repeated Attribute attribute = 5;
                 optional string domain = 7; }
  message Entry { optional string key = 1; optional string value = 2; }
  message Tensor { repeated int64 dims = 1; optional int32 dataType = 2; optional string name = 8;
                   optional bytes rawData = 9; repeated Entry externalData = 13;
                   optional int32 dataLocation = 14; }
  message Dimension { optional int64 dimValue = 1; optional string dimParam = 2; }
  message Shape { repeated Dimension dim = 1; }
  message TensorType { optional int32 elemType = 1; optional Shape shape = 2; }
  message Type { optional TensorType tensorType = 1; }
  message Value { optional string name = 1; optional Type type = 2; }
  message Graph { repeated Node node = 1; optional string name = 2; repeated Tensor initializer = 5;
                  repeated Value input = 11; repeated Value output = 12; }
  message OperatorSet { optional string domain = 1; optional int64 version = 2; }
  message Model { optional int64 irVersion = 1; optional Graph graph = 7;
                  repeated OperatorSet opsetImport = 8; }
`;

const ELEMENT_TYPES = { F32: 1, U8: 2, I32: 6, I64: 7, F16: 10, BF16: 16 } as const;
export type ElementType = keyof typeof ELEMENT_TYPES;

const MODEL_MESSAGE = protobuf.parse(SCHEMA).root.lookupType("Model");
const FLOAT_ATTRIBUTE = 1;
const INTEGER_ATTRIBUTE = 2;
const GRAPH_ATTRIBUTE = 5;
const INTEGERS_ATTRIBUTE = 7;
const EXTERNAL_LOCATION = 1;
const MICROSOFT = "com.microsoft";

/** A size, or the name of one that varies between runs. */
type Dimension = number | string;

interface NodeOptions {
  readonly integers?: Record<string, number | readonly number[]>;
  readonly floats?: Record<string, number>;
  /** The graph that a loop runs. */
  readonly body?: GraphWriter;
  /** The operator belongs to ONNX Runtime's own set, not the standard one. */
  readonly microsoft?: boolean;
}

export interface ExternalData {
  readonly location: string;
  /** Without these, the whole file. */
  readonly offset?: number;
  readonly length?: number;
}

/** Collects an ONNX graph. Values are referred to by the names that these methods return. */
export class GraphWriter {
  readonly #nodes: object[] = [];
  readonly #initializers: object[] = [];
  readonly #inputs: object[] = [];
  readonly #outputs: object[] = [];
  readonly #namePrefix: string;
  #nameCount = 0;

  /** A loop's body sees the names of the graph around it, so it needs a prefix of its own. */
  constructor(namePrefix = "value") {
    this.#namePrefix = namePrefix;
  }

  input(name: string, type: ElementType, shape: readonly Dimension[]): string {
    const dim = shape.map((size) =>
      typeof size === "number" ? { dimValue: size } : { dimParam: size },
    );
    const tensorType = { elemType: ELEMENT_TYPES[type], shape: { dim } };
    this.#inputs.push({ name, type: { tensorType } });
    return name;
  }

  output(name: string, value: string, type: ElementType = "F32"): void {
    this.node("Identity", [value], [name]);
    this.#outputs.push({ name, type: { tensorType: { elemType: ELEMENT_TYPES[type] } } });
  }

  floats(values: Float32Array, dims: readonly number[]): string {
    const rawData = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
    return this.#initializer({ dims, dataType: ELEMENT_TYPES.F32, rawData });
  }

  integers(...values: number[]): string {
    const rawData = new Uint8Array(BigInt64Array.from(values, BigInt).buffer);
    return this.#initializer({ dims: [values.length], dataType: ELEMENT_TYPES.I64, rawData });
  }

  /** A constant whose bytes stay in another file. */
  external(type: ElementType, dims: readonly number[], data: ExternalData): string {
    return this.#initializer({
      dims,
      dataType: ELEMENT_TYPES[type],
      dataLocation: EXTERNAL_LOCATION,
      externalData: Object.entries(data).map(([key, value]) => ({ key, value: String(value) })),
    });
  }

  /** Adds an operator with one output, and returns that output. */
  apply(operator: string, inputs: readonly string[], options: NodeOptions = {}): string {
    const output = this.newName();
    this.node(operator, inputs, [output], options);
    return output;
  }

  cast(value: string, type: ElementType): string {
    return this.apply("Cast", [value], { integers: { to: ELEMENT_TYPES[type] } });
  }

  reshape(value: string, shape: readonly number[]): string {
    return this.apply("Reshape", [value, this.integers(...shape)]);
  }

  /** Cuts `value` along an axis into parts of the given sizes. */
  split<const Sizes extends readonly number[]>(
    value: string,
    axis: number,
    sizes: Sizes,
  ): { [Index in keyof Sizes]: string } {
    const parts = sizes.map(() => this.newName());
    this.node("Split", [value, this.integers(...sizes)], parts, { integers: { axis } });
    return parts as { [Index in keyof Sizes]: string };
  }

  node(
    operator: string,
    inputs: readonly string[],
    outputs: readonly string[],
    { integers = {}, floats = {}, body, microsoft = false }: NodeOptions = {},
  ): void {
    this.#nodes.push({
      name: `${operator}_${this.#nodes.length}`,
      opType: operator,
      domain: microsoft ? MICROSOFT : "",
      input: inputs,
      output: outputs,
      attribute: [
        ...Object.entries(integers).map(([name, value]) =>
          typeof value === "number"
            ? { name, i: value, type: INTEGER_ATTRIBUTE }
            : { name, ints: value, type: INTEGERS_ATTRIBUTE },
        ),
        ...Object.entries(floats).map(([name, f]) => ({ name, f, type: FLOAT_ATTRIBUTE })),
        ...(body ? [{ name: "body", g: body.#graph(), type: GRAPH_ATTRIBUTE }] : []),
      ],
    });
  }

  newName(): string {
    return `${this.#namePrefix}_${this.#nameCount++}`;
  }

  encode(): Uint8Array {
    const opsetImport = [
      { domain: "", version: 24 },
      { domain: MICROSOFT, version: 1 },
    ];
    return MODEL_MESSAGE.encode({ irVersion: 11, graph: this.#graph(), opsetImport }).finish();
  }

  #graph(): object {
    return {
      name: this.#namePrefix,
      node: this.#nodes,
      initializer: this.#initializers,
      input: this.#inputs,
      output: this.#outputs,
    };
  }

  #initializer(tensor: object): string {
    const name = this.newName();
    this.#initializers.push({ name, ...tensor });
    return name;
  }
}
