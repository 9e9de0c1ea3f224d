import { hash, timingSafeEqual } from "node:crypto";

/** The token in an `Authorization` header. */
export function bearerTokenOf(header: string | undefined): string | undefined {
  return /^Bearer +(\S+) *$/i.exec(header ?? "")?.[1];
}

export function sha256Hex(text: string): string {
  return hash("sha256", text);
}

/** Compares digests, so that the time taken says nothing about the expected token. */
export function carriesToken(header: string | undefined, expected: string): boolean {
  const given = sha256Hex(bearerTokenOf(header) ?? "");
  return timingSafeEqual(Buffer.from(given), Buffer.from(sha256Hex(expected)));
}
