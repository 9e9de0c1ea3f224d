import { hash } from "node:crypto";
import { encodeFields } from "./derive.ts";

declare const keyBrand: unique symbol;

/** Stands for a block's tokens, all the tokens before them, and the partitions that they lie in. */
export type BlockKey = string & { readonly [keyBrand]: true };

export type Tokens = readonly number[];

/** Keys the blocks of one partition of one model. */
export class BlockKeys {
  readonly #namespace: string;

  constructor(model: string, kind: "public" | "private", partition: string) {
    this.#namespace = hash("sha256", encodeFields([model, kind, partition]), "base64");
  }

  next(parent: BlockKey | undefined, tokens: Tokens): BlockKey {
    // Digests and numbers hold no spaces, so the three parts cannot run together.
    return hash(
      "sha256",
      `${this.#namespace} ${parent ?? ""} ${tokens.join()}`,
      "base64",
    ) as BlockKey;
  }
}
