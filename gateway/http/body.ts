import type { IncomingMessage } from "node:http";
import { promisify } from "node:util";
import { brotliDecompress, gunzip, inflate, inflateRaw } from "node:zlib";
import type { Limits } from "../../proto/config/limits.ts";
import { systemCodeOf } from "../../proto/input-error.ts";
import { isJsonObject } from "../apis/fields.ts";
import { GatewayError, hungUp } from "../errors.ts";
import type { JsonObject } from "../request.ts";
import { checkJsonBounds } from "./json-bounds.ts";

type Decompress = (bytes: Buffer, options: { maxOutputLength: number }) => Promise<Buffer>;

const ZLIB_DEFLATE_METHOD = 8;

const DECOMPRESSORS = new Map<string, Decompress>([
  ["identity", async (bytes) => bytes],
  ["gzip", promisify(gunzip)],
  ["x-gzip", promisify(gunzip)],
  ["br", promisify(brotliDecompress)],
  [
    "deflate",
    // Clients disagree on whether this comes with zlib's header.
    (bytes, options) =>
      promisify(((bytes[0] ?? 0) & 0x0f) === ZLIB_DEFLATE_METHOD ? inflate : inflateRaw)(
        bytes,
        options,
      ),
  ],
]);

/** Drops a byte-order mark, and refuses what is not UTF-8. */
const utf8 = new TextDecoder("utf-8", { fatal: true });

export interface JsonBody {
  readonly body: JsonObject;
  /** After decompression. */
  readonly sizeBytes: number;
}

/** Reads a JSON object within the limits on size, before and after decompression, and on time. */
export async function readJsonBody(request: IncomingMessage, limits: Limits): Promise<JsonBody> {
  const encoding = request.headers["content-encoding"]?.trim().toLowerCase() || "identity";
  const decompress = DECOMPRESSORS.get(encoding);
  if (decompress === undefined) {
    throw new GatewayError("unsupported_encoding", "Content-Encoding must be gzip, deflate or br.");
  }
  const sent = await readBytes(request, limits);
  const bytes = await decompress(sent, { maxOutputLength: limits.maxBodyBytes }).catch((error) => {
    if (systemCodeOf(error) === "ERR_BUFFER_TOO_LARGE") throw tooLarge(limits);
    throw new GatewayError("invalid_body", `The body is not valid ${encoding} data.`);
  });

  let body: unknown;
  try {
    body = JSON.parse(utf8.decode(bytes));
  } catch {
    // The parser's own message quotes the body.
    throw new GatewayError("invalid_json", "The body is not valid JSON in UTF-8.");
  }
  if (!isJsonObject(body))
    throw new GatewayError("invalid_json", "The body must be a JSON object.");
  checkJsonBounds(body, limits);
  return { body, sizeBytes: bytes.length };
}

function readBytes(request: IncomingMessage, limits: Limits): Promise<Buffer> {
  if (Number(request.headers["content-length"]) > limits.maxBodyBytes) throw tooLarge(limits);
  if (request.destroyed) throw hungUp();
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let sizeBytes = 0;
    const fail = (error: GatewayError): void => {
      clearTimeout(timer);
      chunks.length = 0;
      request.off("data", collect);
      reject(error);
    };
    const collect = (chunk: Buffer): void => {
      chunks.push(chunk);
      sizeBytes += chunk.length;
      if (sizeBytes > limits.maxBodyBytes) fail(tooLarge(limits));
    };
    const timer = setTimeout(() => {
      fail(
        new GatewayError(
          "body_timeout",
          `The body took over ${limits.bodyTimeoutMs} ms to arrive.`,
        ),
      );
    }, limits.bodyTimeoutMs);

    request.on("data", collect);
    request.once("error", () => fail(hungUp()));
    request.once("end", () => {
      clearTimeout(timer);
      resolve(Buffer.concat(chunks));
    });
  });
}

function tooLarge({ maxBodyBytes }: Limits): GatewayError {
  return new GatewayError("body_too_large", `The body is larger than ${maxBodyBytes} bytes.`);
}
