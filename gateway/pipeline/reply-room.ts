import type { Limits } from "../../proto/config/limits.ts";
import { GatewayError } from "../core/errors.ts";
import { sizeOf } from "../core/events.ts";
import type { Pooling } from "../core/request.ts";
import { packedBytesOf } from "../core/vectors.ts";
import type { Model } from "../fleet/model.ts";
import type { RequestContext } from "./context.ts";
import type { Intake } from "./intake.ts";

/** What `sizeOf` counts for an event, a result or a log probability. */
const OBJECT_BYTES = sizeOf({ kind: "text", text: "" });
/** Assumed until a replica has said. Few models have longer vectors. */
const LONG_VECTOR = 4096;

/** For replies that are large and come all at once. The room depends on no cache, so it shows no hit. */
export function setRoomAside(
  { parsed, offer: { model } }: Intake,
  { caller, permit }: RequestContext,
  limits: Limits,
): void {
  const { pooling, topLogprobs, maxOutputTokens = Infinity } = parsed.request;
  if (pooling === undefined && topLogprobs === undefined) return;
  const mostBytes = Math.min(limits.maxReplyBytes, permit.roomBytes);
  if (pooling !== undefined) {
    permit.setAside(resultBytesOf(pooling, model, mostBytes, limits));
  } else if (caller.policy.padding !== undefined || model.pacesLanes) {
    const { maxOutputTokens: allowed = Infinity } = caller.policy;
    const tokens = Math.min(maxOutputTokens, allowed, model.contextTokens ?? Infinity);
    // Each token is an event, its own log probability, and the alternatives.
    permit.setAside(Math.min(mostBytes, tokens * (2 + (topLogprobs ?? 0)) * OBJECT_BYTES));
  }
}

/** Throws a 400 if they could never be held. */
function resultBytesOf(pooling: Pooling, model: Model, mostBytes: number, limits: Limits): number {
  const length = pooling.task === "rerank" ? 0 : (pooling.dimensions ?? vectorLengthOf(model));
  const eachBytes = OBJECT_BYTES + packedBytesOf(length ?? LONG_VECTOR);
  const bytes = OBJECT_BYTES + pooling.inputs.length * eachBytes;
  if (bytes <= mostBytes || length === undefined) return Math.min(bytes, mostBytes);

  const fitting = Math.max(0, Math.floor((mostBytes - OBJECT_BYTES) / eachBytes));
  const setting = mostBytes < limits.maxReplyBytes ? "maxBufferedBytes" : "maxReplyBytes";
  throw new GatewayError(
    "invalid_request",
    `The reply would be too large. Send at most ${fitting} inputs at a time, or have the ` +
      `operator raise limits.${setting}.`,
    { param: pooling.task === "rerank" ? "documents" : "input" },
  );
}

function vectorLengthOf({ members }: Model): number | undefined {
  const lengths = members.replicas.flatMap(({ vectorLength }) => vectorLength ?? []);
  return lengths.length > 0 ? Math.max(...lengths) : undefined;
}
