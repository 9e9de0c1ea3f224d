import { type Cipher, createCipheriv } from "node:crypto";
import { derive, deriveOften, type Field } from "../../../kvcache/derive.ts";
import type { Trail } from "./trail.ts";

const [BLOCK_BYTES, ID_BYTES] = [16, 6];

/** Making one costs more than using it, and it keeps nothing from one block to the next. */
let latest: { readonly secret: string; readonly cipher: Cipher } | undefined;

/**
 * A keyed hash of each mark, within one domain's `scope`. A mark fits in a block, so one call of a
 * block cipher does the work of an HMAC for each. A secret mask keeps scopes' blocks apart.
 */
export function idsOf(
  { marks, preamble }: Trail,
  secret: string,
  scope: readonly Field[],
): number[] {
  const mask = deriveOften(secret, "route", scope).slice(0, 2 * BLOCK_BYTES);
  const blocks = Buffer.allocUnsafe(marks.length * BLOCK_BYTES).fill(mask, "hex");
  const mix = (value: number, at: number): number =>
    blocks.writeInt32BE(blocks.readInt32BE(at) ^ value, at);
  for (const [index, { checksum, end }] of marks.entries()) {
    mix(preamble, index * BLOCK_BYTES);
    mix(checksum, index * BLOCK_BYTES + 4);
    mix(end, index * BLOCK_BYTES + 8);
  }
  const hashes = cipherOf(secret).update(blocks);
  return marks.map((_, index) => hashes.readUIntBE(index * BLOCK_BYTES, ID_BYTES));
}

function cipherOf(secret: string): Cipher {
  if (latest?.secret !== secret) {
    const key = Buffer.from(derive(secret, "route ids", []), "hex");
    latest = { secret, cipher: createCipheriv("aes-256-ecb", key, null) };
  }
  return latest.cipher;
}
