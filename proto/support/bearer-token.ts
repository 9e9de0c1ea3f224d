import { hash, timingSafeEqual } from "node:crypto";

/** The token in an `Authorization` header. */
export function bearerTokenOf(header: string | undefined): string | undefined {
  return /^Bearer +(\S+) *$/i.exec(header ?? "")?.[1];
}

/** The password that a browser sends in an `Authorization` header, or else a bearer token. */
export function passwordOf(header: string | undefined): string | undefined {
  const pair = Buffer.from(/^Basic +(\S+)$/i.exec(header ?? "")?.[1] ?? "", "base64").toString();
  return pair === "" ? bearerTokenOf(header) : pair.slice(pair.indexOf(":") + 1);
}

export function sha256Hex(text: string): string {
  return hash("sha256", text);
}

/** Compares digests, so that the time taken says nothing about the expected token. */
export function carriesToken(header: string | undefined, expected: string): boolean {
  const given = sha256Hex(bearerTokenOf(header) ?? "");
  return timingSafeEqual(Buffer.from(given), Buffer.from(sha256Hex(expected)));
}
