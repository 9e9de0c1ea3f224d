import { randomBytes } from "node:crypto";
import type { ChatEndpoint } from "../chat-endpoint.ts";
import { requestFor } from "../worker/asking.ts";

export const FLOOD_REQUESTS = 8;
const HANG_UPS = 4;
const PROMPT_TOKENS = 160;
const UNFINISHED_TOKENS = 200;
/** XGrammar unrolls the counts, which keeps a core busy for far longer than the model needs. */
const COSTLY_SCHEMA = { type: "string", pattern: "^(.{1,30},){1,4}$" };

type Behaviour = (endpoint: ChatEndpoint, key: string) => Promise<unknown>;

/** On `tiny`, which has a token for each byte. */
export function randomText(tokenCount: number): string {
  return randomBytes(tokenCount / 2).toString("hex");
}

/** What the neighbour does beside one stream. Each resolves once it has nothing more to wait for. */
export const BEHAVIOURS = {
  idle: async () => {},
  flood: (endpoint, key) =>
    times(FLOOD_REQUESTS, () => endpoint.ask(key, requestFor(randomText(PROMPT_TOKENS), 1))),
  schema: (endpoint, key) =>
    endpoint.ask(key, {
      ...requestFor(randomText(2), 1),
      response_format: {
        type: "json_schema",
        json_schema: { name: "costly", schema: COSTLY_SCHEMA },
      },
    }),
  hangUp: (endpoint, key) => times(HANG_UPS, () => hangUp(endpoint, key)),
} satisfies Record<string, Behaviour>;

export type BehaviourName = keyof typeof BEHAVIOURS;

/** Leaves at the first token, while the worker goes on with the reply. */
async function hangUp(endpoint: ChatEndpoint, key: string): Promise<void> {
  const cancel = new AbortController();
  const options = { signal: cancel.signal, onToken: () => cancel.abort() };
  await endpoint.ask(key, requestFor(randomText(2), UNFINISHED_TOKENS), options).catch((error) => {
    if (!cancel.signal.aborted) throw error;
  });
}

function times(count: number, run: () => Promise<unknown>): Promise<unknown> {
  return Promise.all(Array.from({ length: count }, run));
}
