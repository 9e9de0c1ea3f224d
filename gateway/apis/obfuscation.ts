// TLS hides a stream's text but not its sizes. Whatever part of a frame the model decides is therefore
// given a fixed room, and a field of random characters takes up what that part leaves unused.
import { randomBytes } from "node:crypto";

/** Holds, as JSON, all but 270 of the 200,000 tokens in OpenAI's o200k vocabulary. */
const TOKEN_BYTES = 32;
/** How far a stream's room for a token may grow, on an engine that sends several in a chunk. */
const MAX_CHUNK_BYTES = 128;
/** Text of many tokens is given an average, or its frame would outgrow clients' line buffers. */
const MEAN_TOKEN_BYTES = 12;
const SPARE_TEXT_BYTES = 128;
/** The longest tool name that OpenAI allows, and its quotes. */
export const NAME_BYTES = 66;
/** Holds the fields around a whole text or call, or those that say how a reply ended. */
export const FIELDS_BYTES = 320;

const POOL_CHARACTERS = 32_768;

/** Makes the `obfuscation` field for each frame of one stream. */
export class Filler {
  #tokenBytes = TOKEN_BYTES;

  /** For a delta that writes its text `copies` times. One that was held back joins several pieces. */
  forText(text: string, pieceCount = 1, copies = 1): string {
    const usedBytes = jsonBytesOf(text) - '""'.length;
    const roomBytes = grownFor(usedBytes, Math.max(this.#tokenBytes, textRoomOf(pieceCount)));
    // Going back to the smaller room would mark each long chunk, and not only the first.
    if (pieceCount === 1) this.#tokenBytes = Math.min(roomBytes, MAX_CHUNK_BYTES);
    return randomText(copies * (roomBytes - usedBytes));
  }

  /** For any other part of a frame. `roomBytes` must not depend on the length of any token. */
  forValue(value: unknown, roomBytes: number): string {
    const usedBytes = jsonBytesOf(value);
    return randomText(grownFor(usedBytes, roomBytes) - usedBytes);
  }
}

/** To follow another field in a frame's JSON. A filling has nothing to escape. */
export function fillingField(filling: string | undefined): string {
  return filling === undefined ? "" : `,"obfuscation":"${filling}"`;
}

/** The room for text that came in this many pieces. */
export function textRoomOf(pieceCount: number): number {
  return Math.min(TOKEN_BYTES * pieceCount, SPARE_TEXT_BYTES + MEAN_TOKEN_BYTES * pieceCount);
}

/** The same for that text in base64, which takes four characters for three bytes. */
export function base64RoomOf(pieceCount: number): number {
  return Math.ceil((4 * textRoomOf(pieceCount)) / 3);
}

function grownFor(usedBytes: number, roomBytes: number): number {
  return usedBytes <= roomBytes ? roomBytes : grownFor(usedBytes, 2 * roomBytes);
}

function jsonBytesOf(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value));
}

let pool = "";

/** No character is handed out twice, or a proxy that compresses would squeeze the repeat out. */
function randomText(length: number): string {
  if (length > pool.length) {
    const sixBitsEach = Math.ceil(Math.max(length, POOL_CHARACTERS) / 4) * 3;
    pool = randomBytes(sixBitsEach).toString("base64url");
  }
  const text = pool.slice(0, length);
  pool = pool.slice(length);
  return text;
}
