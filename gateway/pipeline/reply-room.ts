import type { Limits } from "../../proto/config/limits.ts";
import type { ClientApi, ParsedRequest } from "../apis/api.ts";
import type { BodyRenderer } from "../apis/json-pieces.ts";
import { GatewayError } from "../core/errors.ts";
import { type GenerationEvent, sizeOf } from "../core/events.ts";
import type { InferenceRequest, Pooling } from "../core/request.ts";
import { packedBytesOf } from "../core/vectors.ts";
import { PoolingReplica } from "../engines/http/modes/pooling/replica.ts";
import type { Model } from "../fleet/model.ts";
import type { Caller } from "../identity/caller.ts";
import type { Permit } from "../limits/permit.ts";
import type { GenerationParts } from "./generate.ts";
import type { Exchange } from "./lifecycle.ts";

/** Their renderers keep all of a stream's text. Every renderer keeps tool calls. */
const TEXT_KEEPING_ROUTES = new Set(["/v1/responses", "/v1/messages"]);
/** What a piece of a string costs besides its characters. */
const PIECE_BYTES = 16;
/** Less than this, left unread, is part of what any open request costs. */
const USUAL_FRAMES_LENGTH = 16 * 1024;
/** What `sizeOf` counts for an event, a result or a log probability. */
const OBJECT_BYTES = sizeOf({ kind: "text", text: "" });
/** Assumed until a replica has said. Few models have longer vectors. */
const LONG_VECTOR = 4096;

/** The API for one call, whose reply counts against its caller's share from as early as it can. */
export function withReplyRoom(
  api: ClientApi,
  exchange: Exchange<Caller>,
  parts: GenerationParts,
): ClientApi {
  const { permit, record } = exchange;
  const keepsText = parts.isTraced || TEXT_KEEPING_ROUTES.has(record.route);
  return {
    errorBody: api.errorBody,
    parse(body, limits, bodyText): ParsedRequest {
      const parsed = api.parse(body, limits, bodyText);
      setRoomAside(parsed.request, exchange, parts);
      return { ...parsed, renderer: counted(parsed.renderer, permit, keepsText) };
    },
  };
}

/** For replies that are large and come all at once. The room depends on no cache, so it shows no hit. */
function setRoomAside(
  request: InferenceRequest,
  { caller, permit }: Exchange<Caller>,
  { fleet, limits }: GenerationParts,
): void {
  const { pooling, topLogprobs, maxOutputTokens = Infinity } = request;
  if (pooling === undefined && topLogprobs === undefined) return;
  const { model } = fleet.offerFor(caller, request.model);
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
  const lengths = members.replicas.flatMap((replica) =>
    replica instanceof PoolingReplica ? (replica.vectorLength ?? []) : [],
  );
  return lengths.length > 0 ? Math.max(...lengths) : undefined;
}

/** Counts what the renderer keeps of a stream, and what it writes that its client may leave unread. */
function counted(renderer: BodyRenderer, permit: Permit, keepsText: boolean): BodyRenderer {
  let longestFrames = USUAL_FRAMES_LENGTH;
  return {
    frames(event, filler) {
      if (event.kind === "toolCall" || (keepsText && event.kind !== "finish")) {
        permit.addUnderWay(event.text.length + PIECE_BYTES);
      }
      const frames = renderer.frames(event, filler);
      // A stream waits for its reader after each event, so only one event's frames are ever unread.
      if (frames.length > longestFrames) {
        permit.addUnderWay(frames.length - longestFrames);
        longestFrames = frames.length;
      }
      return frames;
    },
    whole(events: readonly GenerationEvent[]) {
      const text = renderer.whole(events);
      const heldBytes = events.reduce((sum, event) => sum + sizeOf(event), 0);
      const addedBytes = Buffer.byteLength(text) - heldBytes;
      if (addedBytes > USUAL_FRAMES_LENGTH) permit.addUnderWay(addedBytes);
      return text;
    },
    body: renderer.body?.bind(renderer),
    errorFrame: (error, filler) => renderer.errorFrame(error, filler),
  };
}
