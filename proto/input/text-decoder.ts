import { TextDecoder } from "node:util";
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";

/** A decoder for text that begins with `start`: UTF-8, or what its byte-order mark names. */
export function decoderFor(start: Uint8Array, options?: { fatal: boolean }): TextDecoder {
  return new TextDecoder(getBOMEncoding(start) ?? "utf-8", options);
}
