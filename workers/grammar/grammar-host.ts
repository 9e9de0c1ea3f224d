import type { GrammarCompiler, GrammarMatcher } from "@mlc-ai/web-xgrammar";
import { Refusal } from "../../proto/worker/refusal.ts";
import { BYTE_CHARACTERS } from "../text/token-bytes.ts";
import { type Grammar, GrammarWriter } from "./grammar-writer.ts";
import { type Library, loadLibrary } from "./library.ts";
import type { ReplyShape } from "./reply-shape.ts";
import { schemaRefusal } from "./schema-refusal.ts";
import { StringLengths } from "./string-lengths.ts";
import { forbid, isEmpty, type TokenMask } from "./token-mask.ts";

export interface GrammarVocabulary {
  readonly tokenBytes: readonly string[];
  readonly endTokens: readonly number[];
  readonly suppressedTokens: readonly number[];
}

/** Carries the whole reply so far, so that a thread that has restarted can rebuild its matcher. */
export interface MaskTask {
  readonly id: number;
  readonly shape: ReplyShape;
  readonly outputTokens: readonly number[];
}

interface Reply {
  readonly matcher: GrammarMatcher;
  readonly lengths: StringLengths | undefined;
  acceptedCount: number;
}

interface Matching {
  readonly library: Library;
  readonly compiler: GrammarCompiler;
}

/**
 * Owns the matchers of running requests. No grammar outlives its request, so how long one takes to
 * compile says nothing of who has used it before.
 */
export class GrammarHost {
  readonly #vocabulary: GrammarVocabulary;
  readonly #replies = new Map<number, Reply>();
  /** A bad schema crashes the XGrammar instance that reads it, so that one holds no matchers. */
  #reading: Library | undefined;
  #matching: Matching | undefined;

  constructor(vocabulary: GrammarVocabulary) {
    this.#vocabulary = vocabulary;
  }

  async nextMask({ id, shape, outputTokens }: MaskTask): Promise<TokenMask> {
    try {
      const reply = this.#replies.get(id) ?? (await this.#open(await this.#read(shape)));
      this.#replies.set(id, reply);
      return await this.#advance(reply, outputTokens);
    } catch (error) {
      if (error instanceof Refusal) throw error;
      this.#matching = undefined;
      this.#replies.clear();
      throw schemaRefusal("it is too complex");
    }
  }

  close(id: number): void {
    this.#replies.get(id)?.matcher.dispose();
    this.#replies.delete(id);
  }

  async #read(shape: ReplyShape): Promise<Grammar> {
    this.#reading ??= loadLibrary();
    try {
      const grammar = await new GrammarWriter(this.#reading).write(shape);
      (await this.#reading.Grammar.fromEBNF(grammar.ebnf)).dispose();
      return grammar;
    } catch (error) {
      if (error instanceof Refusal) throw error;
      this.#reading = undefined;
      throw schemaRefusal(
        "it is not valid, or not supported. Look for a $ref that leads nowhere, an empty enum, " +
          "or a pattern with lookaround or backreferences",
      );
    }
  }

  async #open({ ebnf, lengths }: Grammar): Promise<Reply> {
    this.#matching ??= await startMatching(this.#vocabulary);
    const { library, compiler } = this.#matching;
    const parsed = await library.Grammar.fromEBNF(ebnf);
    const compiled = await compiler.compileGrammar(parsed);
    const matcher = await library.GrammarMatcher.createGrammarMatcher(compiled);
    parsed.dispose();
    compiled.dispose();
    const { tokenBytes } = this.#vocabulary;
    return {
      matcher,
      lengths: lengths.length > 0 ? new StringLengths(matcher, lengths, tokenBytes) : undefined,
      acceptedCount: 0,
    };
  }

  async #advance(reply: Reply, outputTokens: readonly number[]): Promise<TokenMask> {
    for (const token of outputTokens.slice(reply.acceptedCount)) {
      if (!reply.matcher.acceptToken(token)) throw schemaRefusal("the reply could not follow it");
      reply.lengths?.accept(token);
      reply.acceptedCount++;
    }
    const mask = await reply.matcher.getNextTokenBitmask();
    // The mask's last word has bits past the vocabulary, and a model may have logits for those.
    const { tokenBytes } = this.#vocabulary;
    for (let token = tokenBytes.length; token < mask.length * 32; token++) forbid(mask, token);
    reply.lengths?.narrow(mask);
    if (isEmpty(mask)) throw schemaRefusal("no text that this model can write matches it");
    return this.#withoutSuppressed(mask);
  }

  /** The model's suppressed tokens are used only to end a string, or where nothing else fits. */
  #withoutSuppressed(mask: TokenMask): TokenMask {
    const { suppressedTokens, tokenBytes } = this.#vocabulary;
    const preferred = mask.slice();
    for (const token of suppressedTokens) {
      if (tokenBytes[token] !== '"') forbid(preferred, token);
    }
    return isEmpty(preferred) ? mask : preferred;
  }
}

async function startMatching({ tokenBytes, endTokens }: GrammarVocabulary): Promise<Matching> {
  const library = loadLibrary();
  const tokens = Array.from(tokenBytes, (bytes = "") => {
    const codes = [...Buffer.from(bytes, "latin1")];
    // Our JSON has no control characters. Tokens with one are made empty, which XGrammar never allows.
    if (codes.some((code) => code < 0x20)) return "";
    return codes.map((code) => BYTE_CHARACTERS[code]).join("");
  });
  const tokenizer = await library.TokenizerInfo.createTokenizerInfo(
    tokens,
    "byte_level",
    false,
    tokens.length,
    [...endTokens],
  );
  const hasCache = false;
  const compiler = await library.GrammarCompiler.createGrammarCompiler(tokenizer, hasCache);
  return { library, compiler };
}
