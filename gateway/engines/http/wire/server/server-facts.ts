import { z } from "zod";
import { MAX_RANKS } from "../../../../../proto/config/models.ts";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { ProcessFacts } from "../../../../isolation/leak-record.ts";
import { isAnotherProcess } from "../../../../isolation/server-history.ts";
import { StatusError } from "../client/engine-errors.ts";
import type { Adapter } from "../generation/adapter.ts";
import { jsonBytes } from "../request/request-body.ts";
import { readIdentity } from "./fingerprint.ts";

/** What stands behind a URL. */
export type Occupancy =
  | { readonly isSeveral: false; readonly process: ProcessFacts }
  | { readonly isSeveral: true; readonly sign: string };

const MAX_TIMEOUT_MS = 10_000;
/** Two servers behind a random balancer escape this many readings once in two thousand times. */
const THOROUGH_READINGS = 12;
const QUICK_READINGS = 2;
/** Where vLLM's production stack and SGLang's gateway list their servers. */
const ROUTER_PATHS = ["/engines", "/workers"];

const serverListSchema = z.union([
  z.array(z.unknown()),
  z.object({ workers: z.array(z.unknown()) }).transform(({ workers }) => workers),
]);

/** Looks for signs that a URL leads to several servers, of which a probe would reach only some. */
export async function readOccupancy(
  adapter: Adapter,
  isThorough: boolean,
  signal: Signal,
): Promise<Occupancy> {
  for (const path of ROUTER_PATHS) {
    const reply = await adapter.client.readUnlessRefused(
      { path, timeoutMs: timeoutOf(adapter) },
      signal,
    );
    const count = serverListSchema.safeParse(parseJson(reply ?? "")).data?.length ?? 0;
    if (count > 1) return { isSeveral: true, sign: `it lists ${count} servers at ${path}` };
  }

  let process = await readProcess(adapter, signal);
  let changeCount = 0;
  const readingCount = (): number =>
    (isThorough ? THOROUGH_READINGS : QUICK_READINGS) + changeCount * THOROUGH_READINGS;
  for (let reading = 1; reading < readingCount(); reading++) {
    const next = await readProcess(adapter, signal);
    // One change is a restart.
    if (isAnotherProcess(process, next) && ++changeCount > 1) {
      return { isSeveral: true, sign: "different processes answer it by turns" };
    }
    process = next;
  }
  return { isSeveral: false, process };
}

/** Each reading closes its connection, since many balancers choose once for each. */
async function readProcess(adapter: Adapter, signal: Signal): Promise<ProcessFacts> {
  const { client, dialect } = adapter;
  const { version } = await readIdentity(adapter, signal, { closesConnection: true });
  const call = {
    path: adapter.describing(dialect.startMark.path),
    timeoutMs: timeoutOf(adapter),
    closesConnection: true,
  };
  const reply = await client.readUnlessRefused(call, signal);
  return { version, start: dialect.startMark.pattern.exec(reply ?? "")?.[1] };
}

/** Asks for a rank that no server has. vLLM and SGLang refuse it, and say how many there are. */
export async function countRanks(adapter: Adapter, signal: Signal): Promise<number> {
  const { client, dialect, entry } = adapter;
  if (entry.dataParallel !== undefined) return entry.dataParallel;
  if (!dialect.hasRanks || !adapter.generates) return 1;
  const body = jsonBytes({ model: entry.upstreamModel, prompt: "a", max_tokens: 1 });
  const call = { path: "/v1/completions", body, rank: MAX_RANKS, timeoutMs: timeoutOf(adapter) };
  try {
    await client.read(call, signal);
    return 1;
  } catch (error) {
    if (!(error instanceof StatusError && error.isRefusal)) throw error;
    return Math.max(1, error.rankCount ?? 1);
  }
}

const tokenCount = z.int().positive().nullish();

const contextSchema = z.object({
  data: z
    .array(z.object({ id: z.string(), max_model_len: tokenCount, context_length: tokenCount }))
    .optional(),
  default_generation_settings: z.object({ n_ctx: tokenCount }).optional(),
});

/** The most tokens that one request can have, if the server says. Nothing rests on it. */
export async function readContextTokens(
  adapter: Adapter,
  signal: Signal,
): Promise<number | undefined> {
  const call = {
    path: adapter.describing(adapter.dialect.contextPath),
    timeoutMs: timeoutOf(adapter),
  };
  const reply = await adapter.client.read(call, signal).catch(() => "");
  const facts = contextSchema.safeParse(parseJson(reply)).data;
  const model = facts?.data?.find(({ id }) => id === adapter.entry.upstreamModel);
  const slotTokens = facts?.default_generation_settings?.n_ctx;
  return model?.max_model_len ?? model?.context_length ?? slotTokens ?? undefined;
}

function timeoutOf({ entry }: Adapter): number {
  return Math.min(entry.probeTimeoutMs, MAX_TIMEOUT_MS);
}
