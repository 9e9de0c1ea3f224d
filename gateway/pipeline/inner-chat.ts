import { randomUUID } from "node:crypto";
import { CHAT } from "../apis/routes.ts";
import { GatewayError } from "../core/errors.ts";
import type { JsonObject } from "../core/request.ts";
import type { Caller } from "../identity/caller.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";
import type { Call, Reply } from "./call.ts";
import { type GenerationParts, generate } from "./generate.ts";
import type { Exchange } from "./lifecycle.ts";

/**
 * Answers a chat request that the gateway has written for a caller, under the permit of the request
 * that needs it. It gets a record of its own, and resolves with the reply's text.
 */
export async function innerChat(
  body: JsonObject,
  outer: Exchange<Caller>,
  parts: GenerationParts,
  onRecord: (record: RequestRecord) => void,
): Promise<string> {
  const { clock } = parts;
  const text = JSON.stringify(body);
  const reply = new KeptReply();
  const call: Call = {
    ...outer.call,
    reply,
    readBody: async () => ({ body: JSON.parse(text), text, sizeBytes: Buffer.byteLength(text) }),
  };
  const { route } = outer.record;
  const record: RequestRecord = { id: randomUUID(), route, startedMs: clock.nowMs() };
  try {
    await generate(CHAT, { ...outer, call, record }, parts);
    return JSON.parse(reply.text).choices[0].message.content;
  } catch (error) {
    if (error instanceof GatewayError) record.failure = error;
    throw error;
  } finally {
    record.durationMs = clock.nowMs() - record.startedMs;
    onRecord(record);
  }
}

/** The request is not streamed, so only `send` is used. */
class KeptReply implements Reply {
  text = "";
  readonly hasStarted = false;
  readonly backlog = undefined;
  headers = (): Record<string, never> => ({});

  send(_status: number, text: string): void {
    this.text = text;
  }

  stream(): undefined {}
  keepAlive(): void {}
  end(): void {}
}
