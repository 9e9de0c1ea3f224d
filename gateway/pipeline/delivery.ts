import type { Limits } from "../../proto/config/limits.ts";
import type { ClientApi, ParsedRequest, Renderer } from "../apis/api.ts";
import { type BodyRenderer, jsonPieces } from "../apis/json-pieces.ts";
import { Filler } from "../apis/obfuscation.ts";
import type { Clock } from "../core/clock.ts";
import type { EventStream, GenerationEvent, Shortcut } from "../core/events.ts";
import { nextTurn } from "../core/next-turn.ts";
import type { Caller } from "../identity/caller.ts";
import { HeldReply } from "../limits/held-reply.ts";
import type { TraceWriter } from "../telemetry/trace-writer.ts";
import type { Exchange, RequestContext } from "./context.ts";

/** Events that are all ready would otherwise keep the event loop until the last had left. */
const EVENTS_PER_TURN = 64;
/** Serialising more than this in one step would keep other requests waiting. */
const BYTES_AT_ONCE = 128 * 1024;
/** What a piece of a string costs besides its characters. */
const PIECE_BYTES = 16;
/** Less than this, left unread, is part of what any open request costs. */
const USUAL_FRAMES_LENGTH = 16 * 1024;

export interface DeliveryParts {
  readonly limits: Limits;
  readonly clock: Clock;
  readonly trace: TraceWriter | undefined;
}

export interface WholeReply {
  readonly gathered: GenerationEvent[];
  readonly sizeBytes: number;
}

/** A policy can demand obfuscation. Otherwise the request decides, and then the policy. */
export function fillerFor(parsed: ParsedRequest, { policy }: Caller): Filler | undefined {
  const { obfuscation } = policy;
  const isObfuscated = obfuscation || (parsed.wantsObfuscation ?? obfuscation ?? true);
  return parsed.isStreamed && isObfuscated ? new Filler() : undefined;
}

/** The permit counts what the renderer keeps of the stream, and what its client may leave unread. */
export async function sendStream(
  events: EventStream,
  { api, renderer, filler }: { api: ClientApi; renderer: Renderer; filler?: Filler },
  exchange: RequestContext & Pick<Exchange, "reply">,
  parts: DeliveryParts,
): Promise<void> {
  const { permit, reply } = exchange;
  const keepsText = api.keepsText || parts.trace !== undefined;
  let longestFrames = USUAL_FRAMES_LENGTH;
  const delivery = new Delivery(exchange, parts, (event) => {
    if (event.kind === "toolCall" || (keepsText && event.kind !== "finish")) {
      permit.addUnderWay(event.text.length + PIECE_BYTES);
    }
    const frames = renderer.frames(event, filler);
    // A stream waits for its reader after each event, so only one event's frames are ever unread.
    if (frames.length > longestFrames) {
      permit.addUnderWay(frames.length - longestFrames);
      longestFrames = frames.length;
    }
    return reply.stream(frames);
  });
  await delivery.drain(events);
}

export async function sendWhole(
  { gathered, sizeBytes }: WholeReply,
  renderer: Pick<BodyRenderer, "body" | "whole">,
  { permit, reply }: Exchange,
): Promise<void> {
  if (sizeBytes > BYTES_AT_ONCE && renderer.body && reply.sendInPieces) {
    return reply.sendInPieces(jsonPieces(renderer.body(gathered)));
  }
  const text = renderer.whole(gathered);
  const addedBytes = Buffer.byteLength(text) - sizeBytes;
  if (addedBytes > USUAL_FRAMES_LENGTH) permit.addUnderWay(addedBytes);
  reply.send(200, text);
}

/** Holds a whole reply, within the bound on one reply and its caller's share. */
export async function gather(
  events: EventStream,
  context: RequestContext,
  parts: DeliveryParts,
): Promise<WholeReply> {
  const held = new HeldReply(parts.limits, context.permit);
  const gathered: GenerationEvent[] = [];
  const delivery = new Delivery(context, parts, (event) => {
    held.count(event);
    gathered.push(event);
  });
  await delivery.drain(events);
  return { gathered, sizeBytes: held.sizeBytes };
}

type Take = (event: GenerationEvent) => Promise<void> | undefined;

/** Gives `take` each event of one reply in order, and none until the last one's backlog has gone. */
class Delivery implements Shortcut {
  readonly #context: RequestContext;
  readonly #clock: Clock;
  readonly #isTraced: boolean;
  readonly #take: Take;
  #backlog: Promise<void> | undefined;
  #eventCount = 0;
  #replyText = "";

  constructor(context: RequestContext, { clock, trace }: DeliveryParts, take: Take) {
    this.#context = context;
    this.#clock = clock;
    this.#isTraced = trace !== undefined;
    this.#take = take;
  }

  async drain(events: EventStream): Promise<void> {
    events.offerTo?.(this);
    for await (const event of events) {
      if (this.#backlog) await this.#backlog;
      if (this.#isTurnOver) await nextTurn();
      this.#deliver(event);
      if (this.#backlog) await this.#backlog;
      this.#backlog = undefined;
    }
  }

  takes(event: GenerationEvent): boolean {
    if (this.#backlog || this.#isTurnOver) return false;
    this.#deliver(event);
    return true;
  }

  get #isTurnOver(): boolean {
    return (this.#eventCount + 1) % EVENTS_PER_TURN === 0;
  }

  #deliver(event: GenerationEvent): void {
    if (++this.#eventCount === 1) {
      this.#context.note({ firstOutputMs: this.#clock.nowMs() - this.#context.startedMs });
    }
    if (event.kind === "finish") {
      this.#context.note({ finishReason: event.reason, replyText: this.#replyText });
    } else if (this.#isTraced && (event.kind === "text" || event.kind === "toolCall")) {
      this.#replyText += event.text;
    }
    if (this.#eventCount === 1 || event.kind === "finish") this.#context.onDelivery?.(event);
    this.#backlog = this.#take(event);
  }
}
