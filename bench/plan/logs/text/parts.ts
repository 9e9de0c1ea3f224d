import { crc32 } from "node:zlib";
import { TRACE_BLOCK_CHARACTERS } from "../../../../proto/trace.ts";
import type { Part } from "../entry.ts";
import type { Message } from "./messages.ts";

/** Reduces text to what a kvfence trace keeps. No text goes further than this. */
export function partsOf(prompt: readonly Message[], reply: string): Part[] | undefined {
  if (prompt.every(({ text }) => text === "")) return undefined;
  const parts = prompt.map((message) => partOf(kindOf(message), message));
  return [...parts, partOf("reply", { role: "assistant", text: reply })];
}

function kindOf({ role }: Message): Part["kind"] {
  return role === "system" || role === "tools" ? role : "turn";
}

function partOf(kind: Part["kind"], { role, text }: Message): Part {
  const seed = crc32(role);
  const blocks: number[] = [];
  for (let start = 0; start < text.length; start += TRACE_BLOCK_CHARACTERS) {
    blocks.push(crc32(text.slice(start, start + TRACE_BLOCK_CHARACTERS), seed));
  }
  return { kind, characters: text.length, blocks };
}
