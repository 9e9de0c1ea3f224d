import { type BodyRenderer, jsonPieces } from "../apis/json-pieces.ts";
import type { Clock } from "../core/clock.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import { nextTurn } from "../core/next-turn.ts";
import type { HeldReply } from "../limits/held-reply.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";
import type { Reply } from "./call.ts";

/** Events that are all ready would otherwise keep the event loop until the last had left. */
const EVENTS_PER_TURN = 64;
/** Serialising more than this in one step would keep other requests waiting. */
const BYTES_AT_ONCE = 128 * 1024;

/** Where a reply's events go, once nothing is left to check. */
export interface Destination {
  readonly reply: Reply;
  readonly renderer: BodyRenderer;
  readonly record: RequestRecord;
  readonly clock: Clock;
}

/** Streams the events or, given `held`, gathers them within its bounds and sends them as one body. */
export async function deliver(
  events: EventStream,
  { reply, renderer, record, clock }: Destination,
  held: HeldReply | undefined,
): Promise<void> {
  const gathered: GenerationEvent[] = [];
  let eventCount = 0;
  for await (const event of events) {
    if (++eventCount % EVENTS_PER_TURN === 0) await nextTurn();
    record.firstOutputMs ??= clock.nowMs() - record.startedMs;
    if (event.kind === "finish") record.finishReason = event.reason;
    const isTraced = record.replyText !== undefined;
    if (isTraced && (event.kind === "text" || event.kind === "toolCall")) {
      record.replyText += event.text;
    }
    if (held) {
      held.count(event);
      gathered.push(event);
    } else {
      const backlog = reply.stream(renderer.frames(event));
      if (backlog) await backlog;
    }
  }
  if (held === undefined) {
    reply.end();
  } else if (held.sizeBytes > BYTES_AT_ONCE && renderer.body && reply.sendInPieces) {
    reply.sendInPieces(jsonPieces(renderer.body(gathered)));
  } else {
    reply.send(200, renderer.whole(gathered));
  }
}
