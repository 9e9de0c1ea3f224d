import { randomUUID } from "node:crypto";

/** An id for a reply or a part of one. It cannot be guessed. */
export function freshId(prefix: string): string {
  return prefix + randomUUID().replaceAll("-", "");
}
