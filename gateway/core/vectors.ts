// Vectors are held as OpenAI writes them: little-endian 32-bit floats, in base64.

const FLOAT_BYTES = 4;

/** Undefined if `given` is neither that nor a list of numbers that such floats can hold. */
export function packedVector(given: unknown): string | undefined {
  if (typeof given === "string") {
    const length = lengthOfVector(given);
    return length > 0 && Number.isInteger(length) && /^[\w+/-]+={0,2}$/.test(given)
      ? given
      : undefined;
  }
  if (!Array.isArray(given) || given.length === 0) return undefined;
  const bytes = Buffer.allocUnsafe(given.length * FLOAT_BYTES);
  for (let index = 0; index < given.length; index++) {
    const value: unknown = given[index];
    if (typeof value !== "number" || !Number.isFinite(Math.fround(value))) return undefined;
    bytes.writeFloatLE(value, index * FLOAT_BYTES);
  }
  return bytes.toString("base64");
}

export function numbersOf(vector: string): number[] {
  const bytes = Buffer.from(vector, "base64");
  const numbers: number[] = [];
  for (let at = 0; at < bytes.length; at += FLOAT_BYTES) numbers.push(bytes.readFloatLE(at));
  return numbers;
}

export function lengthOfVector(vector: string): number {
  return Buffer.byteLength(vector, "base64") / FLOAT_BYTES;
}

export function packedBytesOf(length: number): number {
  return 4 * Math.ceil((length * FLOAT_BYTES) / 3);
}
