import { randomUUID } from "node:crypto";
import { CHAT } from "../apis/routes.ts";
import { GatewayError } from "../core/errors.ts";
import type { JsonObject } from "../core/request.ts";
import { type RecordingParts, recordGeneration } from "../telemetry/record-generation.ts";
import { noteIn, type RequestRecord } from "../telemetry/request-record.ts";
import { type GenerationParts, wholeReply } from "./answer.ts";
import { settleBudget } from "./budget.ts";
import type { RequestContext } from "./context.ts";
import { intakeOf } from "./intake.ts";

/** The request that needs the answer, and whose permit it is asked under. */
export interface OuterRequest
  extends Pick<RequestContext, "caller" | "headers" | "signal" | "permit"> {
  readonly route: string;
}

/** Gives the text that answers a chat request which the gateway has written. It gets a record of its own. */
export async function askModel(
  body: JsonObject,
  { route, caller, headers, signal, permit }: OuterRequest,
  parts: GenerationParts & RecordingParts,
): Promise<string> {
  const startedMs = parts.clock.nowMs();
  const record: RequestRecord = { id: randomUUID(), route, startedMs };
  const note = noteIn(record);
  const context: RequestContext = { caller, headers, signal, permit, startedMs, note };
  try {
    const text = JSON.stringify(body);
    const written = { body, text, sizeBytes: Buffer.byteLength(text) };
    const { gathered } = await wholeReply(intakeOf(CHAT, written, context, parts), context, parts);
    return gathered.map((event) => (event.kind === "text" ? event.text : "")).join("");
  } catch (error) {
    if (error instanceof GatewayError) note({ failure: error });
    throw error;
  } finally {
    settleBudget(context, parts);
    note({ ...context.handling, durationMs: parts.clock.nowMs() - startedMs });
    recordGeneration(record, parts);
  }
}
