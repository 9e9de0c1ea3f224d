import { createParser } from "eventsource-parser";
import type { EventStream } from "../../events.ts";
import { ChunkReader } from "./chunk.ts";
import { malformed } from "./engine-errors.ts";

/** A token with twenty alternatives takes about 3 KB. Past this, the engine is not keeping its limit. */
const MAX_BYTES_PER_TOKEN = 8 * 1024;
const MAX_EVENTS_PER_TOKEN = 4;
const SLACK_TOKENS = 128;
const MAX_EVENT_CHARACTERS = 4 * 1024 * 1024;

/** Turns an engine's server-sent events into ours, however its bytes are cut. */
export async function* readReply(
  chunks: AsyncIterable<Uint8Array>,
  maxOutputTokens: number,
): EventStream {
  const reader = new ChunkReader();
  let eventsLeft = (maxOutputTokens + SLACK_TOKENS) * MAX_EVENTS_PER_TOKEN;
  const maxBytes = (maxOutputTokens + SLACK_TOKENS) * MAX_BYTES_PER_TOKEN;

  for await (const batch of eventData(chunks, maxBytes)) {
    for (const data of batch) {
      if (data === "[DONE]") return yield reader.finish();
      if (--eventsLeft < 0) throw malformed("went on past the output limit");
      for (const event of reader.read(data)) yield event;
    }
  }
  yield reader.finish();
}

/** The `data` of the events that each chunk completes. */
async function* eventData(
  chunks: AsyncIterable<Uint8Array>,
  maxBytes: number,
): AsyncGenerator<string[]> {
  const decoder = new TextDecoder();
  const completed: string[] = [];
  const parser = createParser({
    maxBufferSize: MAX_EVENT_CHARACTERS,
    onEvent({ data }) {
      if (data.trim() !== "") completed.push(data.trim());
    },
    onError({ type }) {
      if (type === "max-buffer-size-exceeded") throw malformed("has an event that does not end");
    },
  });

  let bytesLeft = maxBytes;
  for await (const chunk of chunks) {
    bytesLeft -= chunk.length;
    if (bytesLeft < 0) throw malformed("went on past the output limit");
    parser.feed(decoder.decode(chunk, { stream: true }));
    if (completed.length > 0) yield completed.splice(0);
  }
  // Some servers close without the blank line that ends their last event.
  parser.feed("\n\n");
  yield completed;
}
