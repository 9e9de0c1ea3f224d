import { LRUCache } from "lru-cache";
import { z } from "zod";
import { bitsOf, MARKER_LEAD } from "../../../../../kvcache/marker.ts";
import { commonLength } from "../../../../../kvcache/prefix-cache.ts";
import type { HttpModel } from "../../../../../proto/config/models.ts";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { ChatInput, TextInput } from "../../../../core/request.ts";
import type { EngineClient } from "../client/client.ts";
import { StatusError } from "../client/engine-errors.ts";
import { DIALECTS, type Dialect } from "./dialects.ts";
import { IdCounter } from "./id-counter.ts";
import { ownRequest } from "./own-requests.ts";
import { encodePrompt, jsonBytes, type PromptOptions, withFields } from "./request-body.ts";
import type { EncodedPrompt } from "./sealed.ts";

/** Far longer than an engine takes to tokenise a full context. */
const RENDER_TIMEOUT_MS = 10_000;
/** Room for the fields that come before the rendering in a reply. */
const ENVELOPE_BYTES = 1024;
const MAX_SPELLINGS = 16_384;
/** No vocabulary has tokens of more than a few random characters. */
const MIN_SPELLING_TOKENS = 4;

// Only the start of a reply is kept, since parsing all of a long prompt's would double the cost of
// its request. Both patterns stay at the top level, so no text in a request can pose as the field.
const TOKENS_FIELD = /^\s*\{[^{[]*?"(?:tokens|token_ids)":\s*\[([\d,\s]*)/;
const COUNT_FIELD = /"count":\s*(\d+)\D/;
const TEXT_FIELD = /^\s*\{\s*"prompt":\s*"/;

const tokensSchema = z.object({ tokens: z.array(z.int()) });

/** Fields that can change a prompt, and that vLLM's `/tokenize` drops: the last two only in older versions. */
const DOUBTFUL_FIELDS = {
  tool_choice: ({ tools, toolChoice = "auto" }) => tools.length > 0 && toolChoice !== "auto",
  parallel_tool_calls: (input) => input.tools.length > 0 && input.allowsParallelToolCalls === false,
  response_format: ({ responseFormat }) => responseFormat !== undefined,
  reasoning_effort: ({ reasoningEffort }) => reasoningEffort !== undefined,
} satisfies Record<string, (input: ChatInput) => boolean>;

type DoubtfulField = keyof typeof DOUBTFUL_FIELDS;

const PLAIN_REQUEST = ownRequest({ stage: "firstTurn", hasPrivateSystem: false, tools: [] });

/** The start of a rendering, and a way to learn the length of the whole. */
interface Rendered {
  readonly start: string;
  countTokens(): Promise<number>;
}

/**
 * Has an engine render chat requests, with the same code and template that it generates from. A
 * rendering is text on one engine and token ids on another, and is only searched and compared.
 */
export class Renderer {
  /** Those that its render route drops. */
  #unreadFields = Object.keys(DOUBTFUL_FIELDS) as DoubtfulField[];
  #path: string;
  readonly #leadTokens = new Map<string, number[] | undefined>();
  readonly #entry: HttpModel;
  readonly #dialect: Dialect;
  readonly #client: EngineClient;
  readonly #timeoutMs: number;
  readonly #spellings = new LRUCache<string, string>({ max: MAX_SPELLINGS });

  constructor(entry: HttpModel, client: EngineClient) {
    this.#entry = entry;
    this.#dialect = DIALECTS[entry.engine];
    this.#client = client;
    this.#timeoutMs = Math.min(entry.probeTimeoutMs, RENDER_TIMEOUT_MS);
    this.#path = this.#dialect.renderPath;
  }

  /** Chooses the best route that this server has, and finds out what it drops. */
  async discover(signal: Signal): Promise<void> {
    const { wholeRenderPath, renderPath } = this.#dialect;
    const { json } = this.encode(PLAIN_REQUEST);
    const isWhole =
      wholeRenderPath === renderPath ||
      (await this.#renderAt(wholeRenderPath, json, 0, signal)) !== undefined;

    const unread: DoubtfulField[] = isWhole ? [] : ["tool_choice", "parallel_tool_calls"];
    for (const field of isWhole ? [] : (["response_format", "reasoning_effort"] as const)) {
      if (!(await this.#refusesNonsenseIn(field, json, signal))) unread.push(field);
    }
    this.#path = isWhole ? wholeRenderPath : renderPath;
    this.#unreadFields = unread;
  }

  /** A route that takes nonsense in a field has not read it. Any other failure shows nothing. */
  async #refusesNonsenseIn(field: string, json: Buffer, signal: Signal): Promise<boolean> {
    const read = (body: Buffer): Promise<number> =>
      this.#client
        .read({ path: this.#dialect.renderPath, body, timeoutMs: this.#timeoutMs }, signal)
        .then(
          () => 200,
          (error) => (error instanceof StatusError ? error.engineStatus : 0),
        );
    const statuses = [await read(json), await read(withFields({ json }, { [field]: [0] }))];
    return statuses[0] === 200 && (statuses[1] === 400 || statuses[1] === 422);
  }

  /** For an engine that may now have another vocabulary. */
  forgetSpellings(): void {
    this.#spellings.clear();
    this.#leadTokens.clear();
  }

  encode(input: ChatInput | TextInput, options: PromptOptions = {}): EncodedPrompt {
    return encodePrompt(this.#entry, input, options);
  }

  /** False if the request has a field that the engine would use to generate but not to render. */
  canRender(input: ChatInput): boolean {
    return !this.#unreadFields.some((field) => DOUBTFUL_FIELDS[field](input));
  }

  /** At least the first `length` characters of the rendering, or nothing if the engine refuses. */
  render({ json }: EncodedPrompt, length: number, signal: Signal): Promise<string | undefined> {
    return this.#renderAt(this.#path, json, length, signal);
  }

  /** Empty if the template refuses. A passing fault looks like that, so it takes two to count as one. */
  async renderWhole(input: ChatInput, signal: Signal, options?: PromptOptions): Promise<string> {
    const ask = (): Promise<string | undefined> =>
      this.render(this.encode(input, options), Number.POSITIVE_INFINITY, signal);
    return (await ask()) ?? (await ask()) ?? "";
  }

  /** For a prompt whose length is to be compared with what generation reports. */
  async renderCounted(
    { json }: EncodedPrompt,
    length: number,
    signal: Signal,
  ): Promise<Rendered | undefined> {
    if (this.#dialect.rendersText) {
      const whole = await this.#renderAt(this.#path, json, Number.POSITIVE_INFINITY, signal);
      if (whole === undefined) return undefined;
      return { start: whole, countTokens: () => this.#countText(unescaped(whole), signal) };
    }
    const ids = new IdCounter();
    const start = await this.#renderAt(this.#path, json, length, signal, ids);
    return start === undefined ? undefined : { start, countTokens: async () => ids.count };
  }

  /** A request that the template refuses has no tokens. */
  async countEncoded(prompt: EncodedPrompt, signal: Signal): Promise<number> {
    if (prompt.kind === "text") {
      const textOrIds: string | number[] = JSON.parse(`${prompt.json}`).prompt;
      return Array.isArray(textOrIds) ? textOrIds.length : this.#countText(textOrIds, signal);
    }
    return (await (await this.renderCounted(prompt, 0, signal))?.countTokens()) ?? 0;
  }

  /** With the token that the engine puts before a prompt, if its model has one. */
  async #countText(text: string, signal: Signal): Promise<number> {
    const ids = new IdCounter();
    const body = this.#tokenizeBody(text, true);
    const { tokenizePath: path } = this.#dialect;
    const read = { path, body, keptBytes: 0, timeoutMs: this.#timeoutMs, onChunk: ids.read };
    await this.#client.read(read, signal);
    return ids.count;
  }

  /** The part of a marker that names its owner, as a rendering would spell it. `written` is how it stands in the request. */
  async spell(
    marker: string,
    signal: Signal,
    written = { lead: MARKER_LEAD, text: marker },
  ): Promise<string | undefined> {
    if (this.#dialect.rendersText) return bitsOf(marker);
    const known = this.#spellings.get(written.text);
    if (known !== undefined) return known;

    const lead = this.#leadTokens.get(written.lead) ?? (await this.tokenize(written.lead, signal));
    this.#leadTokens.set(written.lead, lead);
    const whole = await this.tokenize(written.text, signal);
    // The last token holds the closing character, which can merge with whatever follows the marker.
    const tokens = whole && lead && whole.slice(commonLength(whole, lead), -1);
    if (tokens === undefined || tokens.length < MIN_SPELLING_TOKENS) return undefined;
    const spelling = `,${tokens.join()},`;
    this.#spellings.set(written.text, spelling);
    return spelling;
  }

  async tokensIn(rendering: string, signal: Signal): Promise<number> {
    return (await this.idsIn(rendering, signal)).length;
  }

  async idsIn(rendering: string, signal: Signal): Promise<number[]> {
    if (!this.#dialect.rendersText) return rendering.match(/\d+/g)?.map(Number) ?? [];
    return (await this.tokenize(unescaped(rendering), signal)) ?? [];
  }

  /** A text completion's tokens, with any that the engine puts before a prompt. */
  tokenizePrompt(text: string, signal: Signal): Promise<number[] | undefined> {
    return this.tokenize(text, signal, true);
  }

  /** The tokens in a prompt, if the engine will say. */
  async countTokens(
    input: ChatInput | TextInput,
    signal: Signal,
    domainTag?: string,
  ): Promise<number | undefined> {
    if (input.kind === "text") {
      return (input.tokenIds ?? (await this.tokenize(input.text, signal)))?.length;
    }
    const { renderPath: path, rendersText } = this.#dialect;
    const { json: body } = this.encode(input, { domainTag });
    if (rendersText) {
      const rendering = await this.#renderAt(path, body, Number.POSITIVE_INFINITY, signal);
      return (await this.tokensIn(rendering ?? "", signal)) || undefined;
    }
    // Reading millions of ids would hold up every other request, so only their number is looked for.
    const ids = new IdCounter();
    const kept = { keptBytes: ENVELOPE_BYTES, onChunk: ids.read };
    const read = { path, body, timeoutMs: this.#timeoutMs, ...kept };
    const start = (await this.#client.readUnlessRefused(read, signal)) ?? "";
    const hasIds = Boolean(TOKENS_FIELD.exec(start)?.[1]?.trim());
    return Number(COUNT_FIELD.exec(start)?.[1]) || (hasIds ? ids.count : undefined);
  }

  /** Text stays as JSON escapes it. Token ids have a comma on each side. */
  async #renderAt(
    path: string,
    body: Buffer,
    length: number,
    signal: Signal,
    ids?: IdCounter,
  ): Promise<string | undefined> {
    // A character of text takes up to three bytes, and some servers put a space after each comma.
    const keptBytes = 3 * length + ENVELOPE_BYTES;
    const call = { path, body, keptBytes, timeoutMs: this.#timeoutMs, onChunk: ids?.read };
    const reply = (await this.#client.readUnlessRefused(call, signal)) ?? "";
    if (this.#dialect.rendersText) {
      const start = TEXT_FIELD.exec(reply)?.[0].length;
      return start === undefined ? undefined : reply.slice(start).replace(/"\s*\}\s*$/, "");
    }
    const tokens = TOKENS_FIELD.exec(reply)?.[1]?.replace(/\s/g, "");
    // A cut may have fallen inside the last id, but that is far past what any caller compares.
    return tokens ? `,${tokens},` : undefined;
  }

  async tokenize(text: string, signal: Signal, addsSpecial = false): Promise<number[] | undefined> {
    const { tokenizePath: path } = this.#dialect;
    const call = { path, body: this.#tokenizeBody(text, addsSpecial), timeoutMs: this.#timeoutMs };
    const reply = await this.#client.readUnlessRefused(call, signal);
    return tokensSchema.safeParse(parseJson(reply ?? "")).data?.tokens;
  }

  #tokenizeBody(text: string, addsSpecial: boolean): Buffer {
    const fields = tokenizeFields(this.#dialect, text, addsSpecial);
    return jsonBytes({ model: this.#entry.upstreamModel, ...fields });
  }
}

export function tokenizeFields(dialect: Dialect, text: string, addsSpecial: boolean): object {
  return dialect.rendersText
    ? { content: text, add_special: addsSpecial }
    : { prompt: text, add_special_tokens: addsSpecial };
}

function unescaped(rendering: string): string {
  return String(parseJson(`"${rendering}"`));
}
