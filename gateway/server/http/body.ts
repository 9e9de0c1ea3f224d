import type { IncomingMessage } from "node:http";
import type { Readable, Transform } from "node:stream";
import { createBrotliDecompress, createGunzip, createInflate, createInflateRaw } from "node:zlib";
import type { Limits } from "../../../proto/config/limits.ts";
import { readBounded } from "../../../proto/input/bounded-read.ts";
import type { Signal } from "../../core/cancellation.ts";
import { GatewayError, hungUp } from "../../core/errors.ts";
import { ownTurn } from "../../core/next-turn.ts";
import type { BodyPermit } from "../../limits/permit.ts";
import type { JsonBody } from "../../pipeline/call.ts";
import { outlineIfLight, parseHeavyBody } from "./heavy-body.ts";
import { parseBody } from "./json-body.ts";

/** The request that a body belongs to. */
interface Owner {
  readonly permit: BodyPermit;
  readonly signal: Signal;
}

const ZLIB_DEFLATE_METHOD = 8;
/** Node would read 2 MiB from every socket before it went on. */
const BYTES_PER_TURN = 512 * 1024;

/** Enough for any token that fits in a header. */
const MAX_FORM_BYTES = 32 * 1024;

const DECOMPRESSORS = new Map<string, (bytes: Buffer) => Transform>([
  ["gzip", () => createGunzip()],
  ["x-gzip", () => createGunzip()],
  ["br", () => createBrotliDecompress()],
  [
    "deflate",
    // Clients disagree on whether this comes with zlib's header.
    ([first = 0]) =>
      (first & 0x0f) === ZLIB_DEFLATE_METHOD ? createInflate() : createInflateRaw(),
  ],
]);

/** Reads a JSON object within the limits on size, before and after decompression, and on time. */
export async function readJsonBody(
  request: Readable & Pick<IncomingMessage, "headers">,
  limits: Limits,
  owner: Owner,
): Promise<JsonBody> {
  const encoding = request.headers["content-encoding"]?.trim().toLowerCase() || "identity";
  const decompressorFor = DECOMPRESSORS.get(encoding);
  if (decompressorFor === undefined && encoding !== "identity") {
    throw new GatewayError("unsupported_encoding", "Content-Encoding must be gzip, deflate or br.");
  }
  if (Number(request.headers["content-length"]) > limits.maxBodyBytes) throw tooLarge(limits);
  if (request.destroyed) throw hungUp();

  let bytes = await collect(request, limits, owner, hungUp);
  if (decompressorFor !== undefined) {
    const damaged = (): GatewayError =>
      new GatewayError("invalid_body", `The body is not valid ${encoding} data.`);
    const decompressor = decompressorFor(bytes).end(bytes);
    bytes = await collect(decompressor, limits, owner, damaged).finally(() =>
      decompressor.destroy(),
    );
  }
  const outline = outlineIfLight(bytes, limits);
  if (outline !== undefined) return parseBody(bytes, limits, outline, owner.permit);
  return parseHeavyBody(bytes, limits, owner.permit, owner.signal);
}

/** Reads the fields of an HTML form. */
export async function readFormBody(
  request: IncomingMessage,
  limits: Limits,
  owner: Owner,
): Promise<JsonBody> {
  if (request.destroyed) throw hungUp();
  const bytes = await collect(request, { ...limits, maxBodyBytes: MAX_FORM_BYTES }, owner, hungUp);
  const text = bytes.toString();
  return { body: Object.fromEntries(new URLSearchParams(text)), text, sizeBytes: bytes.length };
}

async function collect(
  source: Readable,
  limits: Limits,
  { permit, signal }: Owner,
  broken: () => GatewayError,
): Promise<Buffer> {
  let turnBytes = 0;
  const read = readBounded(source, {
    maxBytes: limits.maxBodyBytes,
    tooLarge: () => tooLarge(limits),
    broken,
    onChunk(chunk) {
      permit.add(chunk.length);
      turnBytes += chunk.length;
      if (turnBytes < BYTES_PER_TURN) return;
      turnBytes = 0;
      source.pause();
      void ownTurn().then(() => source.resume());
    },
  });
  const onAbort = (): void => read.abort(signal.reason);
  signal.addEventListener("abort", onAbort);
  const timer = setTimeout(() => read.abort(tooSlow(limits)), limits.bodyTimeoutMs);
  try {
    return await read.bytes;
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", onAbort);
  }
}

function tooLarge({ maxBodyBytes }: Limits): GatewayError {
  return new GatewayError("body_too_large", `The body is larger than ${maxBodyBytes} bytes.`);
}

function tooSlow({ bodyTimeoutMs }: Limits): GatewayError {
  return new GatewayError("body_timeout", `The body took over ${bodyTimeoutMs} ms to arrive.`);
}
