import { existsSync } from "node:fs";
import { constants, open, realpath, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../../proto/input/input-error.ts";
import { readModelJson } from "./json-file.ts";

export const WEIGHTS_FILE = "model.safetensors";
export const WEIGHTS_INDEX_FILE = "model.safetensors.index.json";

const LENGTH_BYTES = 8;
const MAX_HEADER_BYTES = 100_000_000;

/** Where a tensor's bytes lie on disk. */
export interface StoredTensor {
  readonly path: string;
  readonly dtype: string;
  readonly shape: readonly number[];
  readonly offsetBytes: number;
  readonly lengthBytes: number;
}

export type StoredTensors = ReadonlyMap<string, StoredTensor>;

const entrySchema = z.object({
  dtype: z.string(),
  shape: z.array(z.int().nonnegative()),
  data_offsets: z.tuple([z.int().nonnegative(), z.int().nonnegative()]),
});

const shardName = z.string().regex(/^\w[\w.-]*$/, "expected a plain file name");
const indexSchema = z.object({ weight_map: z.record(z.string(), shardName) });

/** The names of the files that hold a model's weights. */
export function weightFileNames(folder: string): string[] {
  const indexPath = join(folder, WEIGHTS_INDEX_FILE);
  if (!existsSync(indexPath)) return [WEIGHTS_FILE];
  return [...new Set(Object.values(readModelJson(indexPath, indexSchema).weight_map))];
}

/** Reads headers only: ONNX Runtime loads the weights from the same files. */
export async function locateTensors(folder: string): Promise<StoredTensors> {
  const tensors = new Map<string, StoredTensor>();
  for (const fileName of weightFileNames(folder)) {
    const path = join(folder, fileName);
    if (!existsSync(path)) {
      throw new InputError(`${path}: no such file; weights must be in the safetensors format`);
    }
    const located = await readHeader(await realpath(path)).catch(() => {
      throw new InputError(`${path}: not a whole safetensors file; fetch it again`);
    });
    for (const [name, tensor] of located) tensors.set(name, tensor);
  }
  return tensors;
}

async function readHeader(path: string): Promise<[string, StoredTensor][]> {
  // Opening a named pipe would otherwise wait for a writer.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const { size: fileBytes } = await file.stat();
    const prefix = await file.read(Buffer.alloc(LENGTH_BYTES), 0, LENGTH_BYTES, 0);
    const headerBytes = Number(prefix.buffer.readBigUInt64LE());
    if (headerBytes > Math.min(fileBytes, MAX_HEADER_BYTES)) throw new RangeError("bad header");
    const header = await file.read(Buffer.alloc(headerBytes), 0, headerBytes, LENGTH_BYTES);
    const { __metadata__: _metadata, ...entries } = JSON.parse(header.buffer.toString());

    return Object.entries(entries).map(([name, entry]) => {
      const { dtype, shape, data_offsets: range } = entrySchema.parse(entry);
      const offsetBytes = LENGTH_BYTES + headerBytes + range[0];
      const lengthBytes = range[1] - range[0];
      if (offsetBytes + lengthBytes > fileBytes) throw new RangeError("cut short");
      return [name, { path, dtype, shape, offsetBytes, lengthBytes }];
    });
  } finally {
    await file.close();
  }
}

export interface FloatTensor {
  readonly shape: readonly number[];
  readonly values: Float32Array;
}

export async function writeSafetensors(
  path: string,
  tensors: ReadonlyMap<string, FloatTensor>,
): Promise<void> {
  const entries: Record<string, unknown> = { __metadata__: { format: "pt" } };
  let offsetBytes = 0;
  for (const [name, { shape, values }] of tensors) {
    const range = [offsetBytes, offsetBytes + values.byteLength];
    entries[name] = { dtype: "F32", shape, data_offsets: range };
    offsetBytes += values.byteLength;
  }
  const json = JSON.stringify(entries);
  const header = Buffer.from(json.padEnd(Math.ceil(json.length / LENGTH_BYTES) * LENGTH_BYTES));
  const prefix = Buffer.alloc(LENGTH_BYTES);
  prefix.writeBigUInt64LE(BigInt(header.length));
  const data = [...tensors.values()].map(({ values }) => new Uint8Array(values.buffer));
  await writeFile(path, [prefix, header, ...data]);
}
