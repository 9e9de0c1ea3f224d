import { randomBytes } from "node:crypto";
import type { InferenceRequest } from "../core/request.ts";
import type { Renderer } from "./api.ts";

/** Holds any API's delta with 128 bytes of text, even chat's reasoning, which is written twice. */
const DELTA_BYTES = 512;
/** Holds one log probability for a token of 32 bytes, which chat also spells out as numbers. */
const LOGPROB_BYTES = 256;
/** A wildcard alias lets a caller choose the name, which must not inflate every frame. */
const MAX_NAME_BYTES = 256;

const FRAME_END = "\n\n";
const FIELD_OPENING = ',"obfuscation":"';
const FIELD_CLOSING = `"}${FRAME_END}`;

/**
 * The size that a stream's frames are filled to. It depends on the request alone, and leaves room
 * for all that surrounds a token, so that no ordinary token falls on either side of a step.
 */
export function bucketBytesOf(request: Pick<InferenceRequest, "model" | "topLogprobs">): number {
  const { model, topLogprobs } = request;
  const nameBytes = Math.min(Buffer.byteLength(model), MAX_NAME_BYTES);
  const logprobCount = topLogprobs === undefined ? 0 : 1 + topLogprobs;
  return DELTA_BYTES + nameBytes + logprobCount * LOGPROB_BYTES;
}

/**
 * Fills each JSON frame to a multiple of `bucketBytes`, so that encrypted sizes do not give away
 * token lengths. Frames other than deltas are filled too, since some repeat the text.
 */
export function obfuscated(renderer: Renderer, bucketBytes: number): Renderer {
  return {
    frames: (event) => fillFrames(renderer.frames(event), bucketBytes),
    errorFrame: (error) => fillFrames(renderer.errorFrame(error), bucketBytes),
    whole: (events) => renderer.whole(events),
  };
}

function fillFrames(frames: string, bucketBytes: number): string {
  // JSON escapes its newlines, so a blank line can only end a frame.
  const bodies = frames.split(FRAME_END).slice(0, -1);
  return bodies.map((body) => filledFrame(body, bucketBytes)).join("");
}

function filledFrame(body: string, bucketBytes: number): string {
  const isJson = body.endsWith("}");
  if (!isJson) return body + FRAME_END;
  const opening = body.slice(0, -1) + FIELD_OPENING;
  const usedBytes = Buffer.byteLength(opening) + FIELD_CLOSING.length;
  const frameBytes = Math.ceil(usedBytes / bucketBytes) * bucketBytes;
  return opening + filler(frameBytes - usedBytes) + FIELD_CLOSING;
}

/** Fresh for each frame, or a proxy that compresses would squeeze it out again. */
function filler(length: number): string {
  const sixBitsEach = randomBytes(Math.ceil((length * 6) / 8));
  return sixBitsEach.toString("base64url").slice(0, length);
}
