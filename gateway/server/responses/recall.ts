import type { Limits } from "../../../proto/config/limits.ts";
import { isReference, notStored, outputIdIn } from "../../apis/responses/references.ts";
import { GatewayError } from "../../core/errors.ts";
import type { JsonObject } from "../../core/request.ts";
import { join, type Label } from "../../guards/labels/label.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import { checkJsonBounds, countValues } from "../http/json-bounds.ts";

/** So that one long conversation does not take all of the store's threads. */
const READS_AT_ONCE = 8;

/** What is stored under one id: a reply's items, or a conversation. */
export interface Entry {
  readonly items: readonly unknown[];
  readonly label?: Label;
  /** The response whose conversation comes before these items. */
  readonly follows?: string;
}

/** Reads all that one request refers to, within the bounds on a body. */
export class Recall {
  /** Of all that has been read. */
  label: Label | undefined;
  /** The body's, with what has been read. */
  sizeBytes: number;
  /** How many records the conversation was in. */
  linkCount = 0;
  readonly #read: (id: string) => Promise<string | undefined>;
  readonly #context: RequestContext;
  readonly #limits: Limits;
  readonly #outputs = new Map<string, Promise<Entry | undefined>>();

  constructor(
    read: (id: string) => Promise<string | undefined>,
    bodyBytes: number,
    context: RequestContext,
    limits: Limits,
  ) {
    this.#read = read;
    this.sizeBytes = bodyBytes;
    this.#context = context;
    this.#limits = limits;
  }

  /** The items up to the end of a response. */
  async conversation(responseId: string): Promise<readonly unknown[]> {
    this.linkCount++;
    const entry = await this.#entry(responseId);
    if (entry === undefined) throw notStored("previous_response_id");
    const { items, follows } = entry;
    return follows === undefined ? items : [...(await this.conversation(follows)), ...items];
  }

  /** `sent`, with each reference replaced. One to an item that is already there is left out. */
  async expanded(sent: readonly unknown[], earlier: readonly unknown[]): Promise<unknown[]> {
    const seen = new Set(earlier.map(idOf));
    const replacementOf = async (item: unknown, index: number): Promise<unknown[]> => {
      if (!isReference(item)) return [item];
      if (seen.has(item.id)) return [];
      seen.add(item.id);
      const found = (await this.#outputWith(item.id))?.items.find((each) => idOf(each) === item.id);
      if (found === undefined) throw notStored(`input[${index}]`);
      return [found];
    };
    const items: unknown[] = [];
    for (let start = 0; start < sent.length; start += READS_AT_ONCE) {
      const batch = sent.slice(start, start + READS_AT_ONCE);
      const replacements = batch.map((item, offset) => replacementOf(item, start + offset));
      items.push(...(await Promise.all(replacements)).flat());
    }
    return items;
  }

  /** The bounds on one body also hold for all that several have added up to. */
  checkWhole(body: JsonObject): void {
    countValues(this.#context.permit, checkJsonBounds(body, this.#limits), this.sizeBytes);
  }

  #outputWith(itemId: unknown): Promise<Entry | undefined> | undefined {
    const outputId = outputIdIn(itemId);
    if (outputId === undefined) return undefined;
    if (!this.#outputs.has(outputId)) this.#outputs.set(outputId, this.#entry(outputId));
    return this.#outputs.get(outputId);
  }

  async #entry(id: string): Promise<Entry | undefined> {
    const { permit, signal } = this.#context;
    const text = await this.#read(id);
    signal.throwIfAborted();
    if (text === undefined) return undefined;
    const addedBytes = Buffer.byteLength(text);
    this.sizeBytes += addedBytes;
    if (this.sizeBytes > this.#limits.maxBodyBytes) {
      const limit = `limits.maxBodyBytes (${this.#limits.maxBodyBytes})`;
      throw new GatewayError("body_too_large", `With its stored turns, the body is over ${limit}.`);
    }
    permit.add(addedBytes);
    await permit.turnToParse(addedBytes, signal);
    const entry: Entry = JSON.parse(text);
    if (entry.label) this.label = join(entry.label, this.label ?? entry.label);
    return entry;
  }
}

function idOf(item: unknown): unknown {
  return Object(item).id;
}
