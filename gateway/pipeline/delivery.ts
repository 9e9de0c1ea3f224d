import type { Renderer } from "../apis/api.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import type { HeldReply } from "../limits/held-reply.ts";
import type { ReplyWriter } from "../server/http/reply-writer.ts";

/** Where a reply's events go, once nothing is left to check. */
export interface Destination {
  readonly writer: ReplyWriter;
  readonly renderer: Renderer;
  onEvent(event: GenerationEvent): void;
}

export async function sendStream(events: EventStream, to: Destination): Promise<void> {
  for await (const event of events) {
    to.onEvent(event);
    const backlog = to.writer.stream(to.renderer.frames(event));
    if (backlog) await backlog;
  }
  to.writer.end();
}

export async function sendWhole(
  events: EventStream,
  to: Destination,
  size: HeldReply,
): Promise<void> {
  const held: GenerationEvent[] = [];
  for await (const event of events) {
    to.onEvent(event);
    size.count(event);
    held.push(event);
  }
  to.writer.json(200, to.renderer.whole(held));
}
