import { join } from "node:path";
import { Tokenizer as LibraryTokenizer } from "@huggingface/tokenizers";
import { z } from "zod";
import { InputError, messageOf } from "../../proto/input/input-error.ts";
import { readModelJson } from "../model/json-file.ts";
import { byteLevelBytes, sentencePieceBytes } from "./token-bytes.ts";

/** What turning tokens back into text needs. */
export interface Vocabulary {
  /** Each token's bytes, one Latin-1 character per byte. Control tokens have none. */
  readonly tokenBytes: readonly string[];
  /** SentencePiece models open a reply with a space that is not part of its text. */
  readonly opensWithSpace: boolean;
}

/** The part of the library that we use. Its own declarations do not resolve under Node's rules. */
interface Library {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: (number | undefined)[] };
  token_to_id(token: string): number | undefined;
  readonly model: { readonly vocab: (string | undefined)[]; clear_cache(): void };
}

interface PreTokenizer {
  readonly type?: string;
  readonly individual_digits?: boolean;
  readonly pretokenizers?: readonly PreTokenizer[];
}

const tokenizerSchema = z.looseObject({
  model: z.looseObject({ type: z.literal("BPE", "only BPE tokenizers are supported") }),
  pre_tokenizer: z.custom<PreTokenizer | null>().default(null),
  decoder: z.looseObject({}),
  added_tokens: z
    .array(z.looseObject({ id: z.int(), content: z.string(), special: z.boolean().optional() }))
    .default([]),
});

export class Tokenizer {
  readonly #definition: z.output<typeof tokenizerSchema>;
  readonly #library: Library;

  constructor(folder: string) {
    const path = join(folder, "tokenizer.json");
    this.#definition = readModelJson(path, tokenizerSchema);
    try {
      this.#library = new LibraryTokenizer(
        { ...this.#definition, pre_tokenizer: withUnicodeDigits(this.#definition.pre_tokenizer) },
        {},
      );
    } catch (error) {
      throw new InputError(`${path}: ${messageOf(error)}`);
    }
  }

  encode(text: string, addsSpecialTokens: boolean): number[] {
    try {
      const { ids } = this.#library.encode(text, { add_special_tokens: addsSpecialTokens });
      // Some vocabularies lack a few bytes. The reference tokenizer drops those too.
      return ids.filter((id) => id !== undefined);
    } finally {
      this.forgetWords();
    }
  }

  /** The library remembers the words it has split, so one caller could time another's words. */
  forgetWords(): void {
    this.#library.model.clear_cache();
  }

  idOf(token: string): number | undefined {
    return this.#library.token_to_id(token);
  }

  vocabulary(): Vocabulary {
    const isByteLevel = JSON.stringify(this.#definition.decoder).includes('"ByteLevel"');
    const bytesOf = isByteLevel ? byteLevelBytes : sentencePieceBytes;
    const tokenBytes = Array.from(this.#library.model.vocab, (token) =>
      bytesOf(token ?? "").toString("latin1"),
    );
    for (const { id, content, special } of this.#definition.added_tokens) {
      tokenBytes[id] = special ? "" : Buffer.from(content).toString("latin1");
    }
    return { tokenBytes, opensWithSpace: !isByteLevel };
  }
}

/** The library's rule for digits knows only ASCII ones, where the reference takes any numeral. */
function withUnicodeDigits(step: PreTokenizer | null): object | null {
  if (step?.pretokenizers)
    return { ...step, pretokenizers: step.pretokenizers.map(withUnicodeDigits) };
  if (step?.type !== "Digits") return step;
  const pattern = { Regex: step.individual_digits ? "\\p{N}" : "\\p{N}+" };
  return { type: "Split", pattern, behavior: "Isolated", invert: false };
}
