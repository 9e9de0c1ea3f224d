import type { HonoRequest } from "hono";
import type { BodySource } from "../apis/api.ts";
import type { TextPlaces } from "../apis/text-places.ts";
import type { Cancellation } from "../core/cancellation.ts";
import type { ReplyHeaders, RequestHeaders } from "../core/headers.ts";
import type { JsonObject } from "../core/request.ts";
import type { BodyPermit } from "../limits/permit.ts";

/** One request and the way back to its client, whatever carries them. */
export interface Call {
  readonly url: Pick<HonoRequest, "param" | "query" | "queries">;
  readonly headers: RequestHeaders;
  readonly peerAddress: string | undefined;
  /** Aborts if the client hangs up, or a shutdown runs out of time. */
  readonly signal: Cancellation;
  readonly reply: Reply;
  readBody(permit: BodyPermit): Promise<JsonBody>;
}

export interface JsonBody extends BodySource {
  readonly body: JsonObject;
  /** After decompression. */
  readonly sizeBytes: number;
  /** The same with long strings at `places` as `RawText` in `body`, and empty in `text`. */
  keeping?(places: TextPlaces): JsonBody;
}

export interface Reply {
  /** Asked when the reply starts, whether as an answer or an error. */
  headers: () => ReplyHeaders;
  readonly hasStarted: boolean;
  /** Once it has started. */
  readonly status?: number;
  /** Set if the reply has ended with bytes unsent. Resolves when they are sent, or the client is gone. */
  readonly backlog: Promise<void> | undefined;
  /** The whole reply. It is JSON unless `extraHeaders` say otherwise. */
  send(status: number, text: string, extraHeaders?: ReplyHeaders): void;
  /** A long JSON reply, whose pieces are made only as fast as the client takes them. */
  sendInPieces?(pieces: Iterable<string>): void;
  /** If the client has fallen behind, the promise resolves when it can take more, or has gone. */
  stream(frames: string): Promise<void> | undefined;
  /** Sends a comment on a fixed beat while `maySend`, so that proxies keep a silent stream open. */
  keepAlive(maySend: () => boolean): void;
  end(frames?: string): void;
}
