import type { Piscina } from "piscina";
import type { Limits } from "../../../proto/config/limits.ts";
import { threadOf } from "../../../proto/threads/thread.ts";
import type { Signal } from "../../core/cancellation.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Outline } from "../../core/json-outline.ts";
import { addSlice } from "../../core/json-slices.ts";
import { BODY_THREAD_COUNT, LARGE_BODY_BYTES } from "../../limits/large-bodies.ts";
import type { BodyPermit } from "../../limits/permit.ts";
import type { JsonBody } from "../../pipeline/call.ts";
import type { BodyTask, ParsedBody, Refused } from "./body-thread.ts";
import { bodyOf, scanBody } from "./json-body.ts";
import { countValues, SCANNED_FROM_BYTES } from "./json-bounds.ts";

/** Lets about 3,000 short messages pass. */
const LIGHT_JSON_VALUES = 5000;
const IDLE_TIMEOUT_MS = 60_000;

/** Started at first need. An idle thread keeps no process alive, and one that crashes is replaced. */
let threads: Piscina | undefined;

/** Nothing for a body that is too heavy for the event loop, in its bytes or in its values. */
export function outlineIfLight(bytes: Buffer, limits: Limits): Outline | undefined {
  if (bytes.length < SCANNED_FROM_BYTES) return scanBody(bytes, limits);
  if (bytes.length > LARGE_BODY_BYTES) return undefined;
  const maxJsonValues = Math.min(limits.maxJsonValues, LIGHT_JSON_VALUES);
  try {
    return scanBody(bytes, { ...limits, maxJsonValues });
  } catch {
    // Whether it is refused, and why, is for the real limits to say.
    return undefined;
  }
}

/** `given` is moved to a thread, so it must have its memory to itself, and cannot be read again. */
export function parseHeavyBody(
  given: Buffer,
  limits: Limits,
  permit: BodyPermit,
  signal: Signal,
): Promise<JsonBody> {
  return permit.parseHeavy(signal, {
    onThread: () => parseOnThread({ bytes: given as Buffer<ArrayBuffer>, limits }),
    build: (result) => buildInSlices(result, permit, signal),
  });
}

function parseOnThread(task: BodyTask): Promise<ParsedBody | Refused> {
  threads ??= threadOf("#body-thread", {
    minThreads: 0,
    maxThreads: BODY_THREAD_COUNT,
    idleTimeout: IDLE_TIMEOUT_MS,
  });
  return threads.run(task, { transferList: [task.bytes.buffer] });
}

async function buildInSlices(
  result: ParsedBody | Refused,
  permit: BodyPermit,
  signal: Signal,
): Promise<JsonBody> {
  if ("code" in result) throw new GatewayError(result.code, result.message, result);

  const { buffer, byteOffset, length } = result.bytes;
  countValues(permit, result.valueBytes, length);
  const parsed = {};
  for (const slice of result.slices) {
    await permit.turnToParse(length, signal);
    addSlice(parsed, slice);
  }
  return bodyOf(Buffer.from(buffer, byteOffset, length), result.outline, parsed);
}
