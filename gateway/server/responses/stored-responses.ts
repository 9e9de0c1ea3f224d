import type { Limits } from "../../../proto/config/limits.ts";
import { checkCounts } from "../../apis/conversation.ts";
import { parseFields } from "../../apis/fields.ts";
import { isReference, storageFields } from "../../apis/responses/references.ts";
import type { Transcript } from "../../apis/responses/transcript.ts";
import type { Clock } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import { isText } from "../../core/raw-text.ts";
import type { Fleet } from "../../fleet/fleet.ts";
import { join } from "../../guards/labels/label.ts";
import { type Caller, withModelRole } from "../../identity/caller.ts";
import type { Resources } from "../../limits/permit.ts";
import type { Quota } from "../../limits/rates.ts";
import type { JsonBody } from "../../pipeline/call.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import type { ResponseStorage, StoredTurn } from "../../pipeline/storage.ts";
import type { LeasedState } from "../../state/leased-state.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { unavailable } from "../../state/records/records.ts";
import { type Shelf, StoredItems } from "../../state/stored-items.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import { type Entry, Recall } from "./recall.ts";
import { shelfOf } from "./shelf.ts";

/** A turn is stored as a link to the one before. After this many, the conversation is stored whole. */
const MAX_LINKS = 8;
/** What a record takes besides its text. */
const RECORD_BYTES = 1024;

interface Parts {
  readonly limits: Limits;
  readonly fleet: Fleet;
  readonly state: LeasedState;
  readonly records: RecordStore | undefined;
  readonly secret: string;
  readonly clock: Clock;
  readonly resources: Resources;
  readonly metrics: Metrics;
}

interface Writer {
  readonly shelf: Shelf;
  readonly context: RequestContext;
}

/** Nothing is ever evicted, so no caller can make another lose a turn that was stored. */
export class StoredResponses implements ResponseStorage {
  readonly #parts: Parts;
  readonly #items: StoredItems;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#items = new StoredItems(parts.records, parts.limits.storedResponseTtlMs, parts.clock);
  }

  async open(sent: JsonBody, context: RequestContext): Promise<StoredTurn | undefined> {
    const { limits } = this.#parts;
    const { body } = sent;
    checkCounts(body, "input", limits);
    const { store = true, previous_response_id: previous } = parseFields(storageFields, body);
    const input = isText(body.input) ? [{ role: "user", content: body.input }] : (body.input ?? []);
    // The parser says what is wrong with such a request.
    if (!Array.isArray(input) || typeof body.model !== "string") return undefined;
    const refers = previous !== undefined || input.some(isReference);
    if (!(store || refers)) return undefined;

    const shelf = await this.#shelfFor(sent, body.model, context);
    if (shelf === undefined && refers) throw unavailable();
    if (shelf === undefined) return undefined;
    const writer = { shelf, context };
    const recall = new Recall((id) => this.#read(writer, id), sent.sizeBytes, context, limits);
    const earlier = previous === undefined ? [] : await recall.conversation(previous);
    const added = refers ? await recall.expanded(input, earlier) : input;
    const whole = refers ? { ...body, input: [...earlier, ...added] } : body;
    if (refers) recall.checkWhole(whole);

    const asked =
      recall.linkCount < MAX_LINKS
        ? { items: added, follows: previous }
        : { items: [...earlier, ...added] };
    const resendsHistory = previous === undefined && added.some(isFromModel);
    return {
      json: { body: whole, text: "", isRecalled: true, sizeBytes: recall.sizeBytes },
      label: recall.label,
      keep: store ? (reply) => this.#keep(writer, asked, reply, resendsHistory) : undefined,
    };
  }

  /** Nothing while it is unknown what has been purged. */
  async #shelfFor(
    { body }: JsonBody,
    model: string,
    { caller: given, headers }: RequestContext,
  ): Promise<Shelf | undefined> {
    const { fleet, state, secret } = this.#parts;
    const caller = withModelRole(given, fleet.offerFor(given, model).model.role);
    const revocations = state.leased ?? (await state.current());
    return revocations && shelfOf({ caller, headers, body }, revocations, secret);
  }

  /** What is still in use is stored anew before it expires. */
  async #read(writer: Writer, id: string): Promise<string | undefined> {
    const found = await this.#items.read(writer.shelf, id);
    if (found?.isAging) await this.#write(writer, id, found.text);
    return found?.text;
  }

  async #keep(
    writer: Writer,
    asked: Entry,
    { responseId, outputId, output }: Transcript,
    resendsHistory: boolean,
  ): Promise<boolean> {
    const replyLabel = writer.context.handling?.guard?.label;
    const label = replyLabel && join(replyLabel);
    const conversation = { ...asked, items: [...asked.items, ...output], label };
    const outcomes = await Promise.all([
      this.#write(writer, outputId, JSON.stringify({ items: output, label })),
      this.#write(writer, responseId, JSON.stringify(conversation), resendsHistory),
    ]);
    return outcomes.every(Boolean);
  }

  async #write(writer: Writer, id: string, text: string, isSpare = false): Promise<boolean> {
    const { resources, metrics, limits } = this.#parts;
    const quotas = quotasOf(writer.context.caller, limits.storedResponseBytesPerHour, isSpare);
    try {
      await resources.rates.take(quotas, Buffer.byteLength(text) + RECORD_BYTES);
      await this.#items.write(writer.shelf, id, text);
      return true;
    } catch (error) {
      if (!(error instanceof GatewayError)) throw error;
      metrics.countUnstored(error.code);
      return false;
    }
  }
}

/**
 * A user among several may take half of its tenant's rate. What `isSpare` is unlikely to be asked for,
 * and so leaves half of each bucket to the rest.
 */
function quotasOf(caller: Caller, bytesPerHour: number, isSpare: boolean): Quota[] {
  const quotaOf = (holder: string, share: number): Quota => ({
    rule: "stored_bytes",
    bucket: `stored_bytes:${holder}`,
    perMinute: (share * bytesPerHour) / 60,
    capacity: share * bytesPerHour * (isSpare ? 0.5 : 1),
  });
  const ofTenant = quotaOf(`tenant:${caller.identity.tenant}`, 1);
  if (!caller.neighbours.hasOtherUsers) return [ofTenant];
  return [ofTenant, quotaOf(`user:${caller.principal}`, 0.5)];
}

function isFromModel(item: unknown): boolean {
  const { role, type } = Object(item);
  return role === "assistant" || type === "function_call";
}
