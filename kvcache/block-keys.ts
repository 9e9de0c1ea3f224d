import { createHash } from "node:crypto";
import { encodeFields } from "./derive.ts";

declare const keyBrand: unique symbol;

/** Stands for a block's tokens, all the tokens before them, and the partitions that they lie in. */
export type BlockKey = string & { readonly [keyBrand]: true };

export type Tokens = readonly number[];

/** Keys the blocks of one partition of one model. */
export class BlockKeys {
  readonly #namespace: Buffer;

  constructor(model: string, kind: "public" | "private", partition: string) {
    this.#namespace = createHash("sha256")
      .update(encodeFields([model, kind, partition]))
      .digest();
  }

  next(parent: BlockKey | undefined, tokens: Tokens): BlockKey {
    return createHash("sha256")
      .update(this.#namespace)
      .update(parent === undefined ? "-" : `+${parent}`)
      .update(Uint32Array.from(tokens))
      .digest("base64") as BlockKey;
  }
}
