// Checks and parses the bodies that would hold up the event loop.
import { move, transferableSymbol, valueSymbol } from "piscina";
import type { Limits } from "../../../proto/config/limits.ts";
import { lowerThreadPriority } from "../../../proto/threads/priority.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Outline } from "../../core/json-outline.ts";
import { slicesOf } from "../../core/json-slices.ts";
import { parseOutline, scanBody } from "./json-body.ts";

export interface BodyTask {
  readonly bytes: Uint8Array<ArrayBuffer>;
  readonly limits: Limits;
}

export interface ParsedBody {
  readonly bytes: Uint8Array<ArrayBuffer>;
  readonly outline: Outline;
  /** Of the parsed outline. */
  readonly slices: readonly Uint8Array[];
  readonly valueBytes: number;
}

/** An error loses its class on the way out of a thread. */
export type Refused = Pick<GatewayError, "code" | "message" | "param">;

/** Where cores are short, the event loop gets about three times as much as this thread. */
lowerThreadPriority(5);

export default function parse({ bytes, limits }: BodyTask): unknown {
  try {
    const outline = scanBody(bytes, limits);
    const { body, valueBytes } = parseOutline(outline, limits);
    const slices = slicesOf(body);
    const parsed: ParsedBody = { bytes, outline, slices, valueBytes };
    const buffers = [bytes, outline.spans, outline.mended, ...slices].flatMap(
      (array) => array?.buffer ?? [],
    );
    const moved = { [transferableSymbol]: buffers, [valueSymbol]: parsed };
    return move(moved as unknown as Parameters<typeof move>[0]);
  } catch (error) {
    if (!(error instanceof GatewayError)) throw error;
    return { code: error.code, message: error.message, param: error.param } satisfies Refused;
  }
}
