import { hash } from "node:crypto";
import { encodeFields } from "./derive.ts";

declare const keyBrand: unique symbol;
declare const digestBrand: unique symbol;

/** Stands for a block's tokens and all the tokens before them, whoever sent them. */
export type Digest = string & { readonly [digestBrand]: true };

/** Stands for a digest in one domain, or for one registered copy of it. */
export type BlockKey = string & { readonly [keyBrand]: true };

export type Tokens = readonly number[];

export function nextDigest(parent: Digest | undefined, tokens: Tokens): Digest {
  // Digests and numbers hold no spaces, so the two parts cannot run together.
  return hash("sha256", `${parent ?? ""} ${tokens.join()}`, "base64") as Digest;
}

/**
 * Keys the blocks of one domain of one model. A key does not say who holds the blocks before it, so a
 * conversation keeps its hits when a prefix that it starts with is registered.
 */
export class BlockKeys {
  readonly #namespace: string;

  constructor(model: string, domain: string) {
    this.#namespace = hash("sha256", encodeFields([model, domain]), "base64");
  }

  of(digest: Digest): BlockKey {
    return `${this.#namespace} ${digest}` as BlockKey;
  }
}

/** No domain's key has this form, since each of those holds a space. */
export function registeredKey(serial: number): BlockKey {
  return String(serial) as BlockKey;
}
