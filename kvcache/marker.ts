import { deriveOften, type Field } from "./derive.ts";

const MARKER_BYTES = 16;

/** Writes 128 bits as one line of fixed length. It has no outer white space for a template to trim. */
export type Wording = (bits: Buffer) => string;

/** What every marker starts with. */
export const MARKER_LEAD = "[ref";

export const MARKER_WORDING: Wording = (bits) => `${MARKER_LEAD} ${bits.toString("base64url")}]`;

/** The part of a marker that differs from one owner to the next. */
export function bitsOf(marker: string): string {
  return marker.slice(MARKER_LEAD.length + 1, -1);
}

/** Text that splits a token sequence from every other owner's. A model may repeat it: it is no key. */
export function markerOf(
  secret: string,
  owner: readonly Field[],
  wording: Wording = MARKER_WORDING,
): string {
  return wording(
    Buffer.from(deriveOften(secret, "marker", owner), "hex").subarray(0, MARKER_BYTES),
  );
}

export function markFirst(marker: string, text: string): string {
  return `${marker}\n\n${text}`;
}

/** Puts the marker on a line of its own, after the first `publicLength` characters. */
export function markAfter(marker: string, text: string, publicLength: number): string {
  const rest = text.slice(publicLength);
  const separator = rest === "" || /^[\r\n]/.test(rest) ? "" : "\n\n";
  return `${text.slice(0, publicLength)}\n\n${marker}${separator}${rest}`;
}
