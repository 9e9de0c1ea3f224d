import type { CallToolResult } from "@modelcontextprotocol/server";
import { matchesPattern } from "../../../proto/support/name-pattern.ts";
import type { JsonObject } from "../../core/request.ts";
import { rejection } from "../notices.ts";
import { isHandle, type StoredObject } from "./handles.ts";

/** Each may stand for megabytes. */
const MAX_HANDLES_IN_CALL = 8;

export interface Resolved {
  /** With the text of each handle that may be there in its place. */
  readonly args: JsonObject;
  readonly objects: readonly StoredObject[];
  /** A handle stands where the policy does not declare one, or the tool may not take it. */
  readonly isMisused: boolean;
}

/** Only an argument that is a handle and nothing else counts, or such an item of a list. */
export async function resolveHandles(
  tool: string,
  given: JsonObject,
  declared: readonly string[],
  find: (handle: string) => Promise<StoredObject | undefined>,
): Promise<Resolved> {
  const objects: StoredObject[] = [];
  let isMisused = false;
  async function resolve(argument: string, value: unknown): Promise<unknown> {
    if (!isHandle(value)) return value;
    if (objects.length === MAX_HANDLES_IN_CALL) throw rejection("handle_not_allowed");
    const object = await find(value);
    if (object === undefined) throw rejection("unknown_handle");
    objects.push(object);
    const isTaker = object.takers.every((list) => list.some((each) => matchesPattern(each, tool)));
    if (isTaker && declared.includes(argument)) return object.text;
    isMisused = true;
    return value;
  }

  const entries: [string, unknown][] = [];
  for (const [argument, value] of Object.entries(given)) {
    const items = [];
    for (const item of [value].flat()) items.push(await resolve(argument, item));
    entries.push([argument, Array.isArray(value) ? items : items[0]]);
  }
  return { args: Object.fromEntries(entries), objects, isMisused };
}

/** Nothing if any part of the result is not text. */
export function textOfResult({ content, structuredContent }: CallToolResult): string | undefined {
  if (content.length === 0) return JSON.stringify(structuredContent) ?? "";
  const texts = content.map((part) => {
    if (part.type === "resource") return "text" in part.resource ? part.resource.text : undefined;
    if (part.type === "resource_link") return part.uri;
    return part.type === "text" ? part.text : undefined;
  });
  return texts.includes(undefined) ? undefined : texts.join("\n");
}
