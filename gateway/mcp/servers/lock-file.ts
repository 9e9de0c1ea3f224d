import { existsSync } from "node:fs";
import type { Tool } from "@modelcontextprotocol/server";
import { z } from "zod";
import { checked } from "../../../proto/input/checked.ts";
import { readJsonFile } from "../../../proto/input/text-file.ts";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { canonicalJson } from "../../../proto/support/json.ts";

export const LOCK_FORMAT = 1;

const pinnedToolSchema = z.object({
  sha256: z.string().regex(/^[0-9a-f]{64}$/),
  /** For people to review. Only the digest decides. */
  definition: z.record(z.string(), z.unknown()),
});

const pinnedServerSchema = z.object({
  url: z.string(),
  tools: z.record(z.string(), pinnedToolSchema),
});

const lockSchema = z.object({
  version: z.literal(LOCK_FORMAT, `expected ${LOCK_FORMAT}; a higher one needs a newer kvfence`),
  servers: z.record(z.string(), pinnedServerSchema),
});

export type PinnedTool = z.output<typeof pinnedToolSchema>;
export type PinnedServer = z.output<typeof pinnedServerSchema>;
export type Lock = ReadonlyMap<string, PinnedServer>;

/** With no file, nothing is pinned. */
export function readLock(path: string): Lock {
  if (!existsSync(path)) return new Map();
  return new Map(Object.entries(checked(lockSchema, readJsonFile(path), path).servers));
}

/** All of a tool that is pinned, and so all of it that a client is shown. */
export function definitionOf(tool: Tool): Tool {
  const { name, title, description, inputSchema, outputSchema, annotations } = tool;
  return { name, title, description, inputSchema, outputSchema, annotations };
}

export function digestOfTool(tool: Tool): string {
  return sha256Hex(canonicalJson(definitionOf(tool)));
}
