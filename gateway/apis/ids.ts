import { randomUUID } from "node:crypto";

/** An id for a reply or a part of one. Nothing is stored under it. */
export function freshId(prefix: string): string {
  return prefix + randomUUID().replaceAll("-", "");
}
