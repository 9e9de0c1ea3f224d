import { gzipSync } from "node:zlib";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { MODEL, STAMP_LEAD } from "../../overhead/mock/settings.ts";
import { CHAT_PATH, PUBLIC_PROMPT } from "../../overhead/workload.ts";

export const EMBEDDER = "embedder";
/** An engine without the plugin. */
export const STOCK = "stock";
export const WORKER = "worker";

export interface WorstBody {
  readonly name: string;
  /** Chat's, unless given. */
  readonly path?: string;
  readonly isCompressed?: boolean;
  /** Where the gateway lets it pass and its model does not. */
  readonly status?: number;
  fields(): object;
}

const limits = limitsSchema.parse({});
const { maxMessages, maxTools } = limits;
/** These leave room for the rest of the body. */
const BYTES = limits.maxBodyBytes - 16 * 1024;
const VALUES = limits.maxJsonValues - 100;
const KEYS = limits.maxJsonKeys - 100;
const MAX_INPUTS = 2048;
/** With the stamp, the mock does not tokenise it. */
const PROSE = `${STAMP_LEAD} She said "go on", and the line ended.\n`;

/** Text that takes at most this many bytes as JSON. */
function text(sizeBytes: number, unit = PROSE): string {
  return unit.repeat(sizeBytes / (Buffer.byteLength(JSON.stringify(unit)) - 2));
}

function times<Item>(count: number, itemOf: (index: number) => Item): Item[] {
  return Array.from({ length: count }, (_, index) => itemOf(index));
}

function said(content: unknown): { messages: object[] } {
  return { messages: [{ role: "user", content }] };
}

function turns(): object[] {
  return times(maxMessages, (index) => ({
    role: index % 2 ? "user" : "assistant",
    content: text(BYTES / maxMessages - 40),
  }));
}

function callOrResult(index: number): object {
  const id = `call_${Math.floor(index / 2)}`;
  if (index % 2) return { role: "tool", tool_call_id: id, content: text(1000) };
  const called = { name: "search", arguments: JSON.stringify({ query: text(300), page: index }) };
  return { role: "assistant", tool_calls: [{ id, type: "function", function: called }] };
}

function schemaOf(propertyCount: number, property: object): object {
  const properties = times(propertyCount, (index) => [`field${index}`, property]);
  return { type: "object", properties: Object.fromEntries(properties) };
}

function withTools(count: number, parameters: object): object {
  const tools = times(count, (index) => ({
    type: "function",
    function: { name: `tool${index}`, parameters },
  }));
  return { ...said("Hello"), tools };
}

/** Each is at a default limit on bytes, values, keys, messages, tools or inputs. */
export const WORST_BODIES: readonly WorstBody[] = [
  { name: "prose", fields: () => said(text(BYTES)) },
  { name: "Chinese text", fields: () => said(text(BYTES, "天地玄黄，宇宙洪荒。")) },
  { name: "escapes and lone surrogates", fields: () => said(text(BYTES, "\\\u0001\ud800")) },
  {
    name: "an image",
    fields: () => {
      const url = `data:image/png;base64,iVBORw0KGgoA${text(BYTES, "AAAA")}`;
      return said([{ type: "image_url", image_url: { url } }]);
    },
  },
  {
    name: "system text",
    fields: () => ({
      messages: [{ role: "system", content: text(BYTES) }, ...said("Hello").messages],
    }),
  },
  { name: "compressed prose", isCompressed: true, fields: () => said(text(BYTES)) },
  {
    name: "prose behind the marker",
    fields: () => ({
      model: STOCK,
      messages: [{ role: "system", content: PUBLIC_PROMPT }, ...said(text(BYTES)).messages],
    }),
  },
  {
    name: "prose for the worker",
    status: 400,
    fields: () => ({ ...said(text(BYTES)), model: WORKER }),
  },
  { name: "messages", fields: () => ({ messages: turns() }) },
  {
    name: "messages, on Anthropic's API",
    path: "/v1/messages",
    fields: () => ({ messages: turns(), max_tokens: 16 }),
  },
  { name: "messages, on Responses", path: "/v1/responses", fields: () => ({ input: turns() }) },
  { name: "tool calls", fields: () => ({ messages: times(maxMessages, callOrResult) }) },
  {
    name: "parts",
    fields: () => said(times(VALUES / 3, () => ({ type: "text", text: text(90) }))),
  },
  {
    name: "tools",
    fields: () => withTools(maxTools, schemaOf(VALUES / maxTools / 2 - 5, { type: "string" })),
  },
  { name: "keys", fields: () => withTools(1, schemaOf(KEYS, { enum: times(8, String) })) },
  {
    name: "embedding inputs",
    path: "/v1/embeddings",
    fields: () => ({ model: EMBEDDER, input: times(MAX_INPUTS, () => text(BYTES / MAX_INPUTS)) }),
  },
  {
    name: "token ids",
    path: "/v1/embeddings",
    fields: () => ({ model: EMBEDDER, input: times(VALUES, (index) => index) }),
  },
];

export function requestOf({ path = CHAT_PATH, isCompressed, fields }: WorstBody): {
  path: string;
  body: Buffer;
  encoding: string;
} {
  const json = Buffer.from(JSON.stringify({ model: MODEL, ...fields() }));
  return {
    path,
    body: isCompressed ? gzipSync(json) : json,
    encoding: isCompressed ? "gzip" : "identity",
  };
}
