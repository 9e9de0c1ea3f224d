import type { GatewayProcess } from "../gateway-process.ts";
import { inParallel } from "../in-parallel.ts";
import { median, quantile } from "../stats/quantile.ts";
import type { Workload } from "./workload.ts";

export interface Cost {
  readonly requests: number;
  readonly promptTokens: number;
  /** Prompt tokens that were computed, markers and the warm-up of public prompts included. */
  readonly prefillTokens: number;
  readonly warmupTokens: number;
  readonly hitRatio: number;
  readonly firstTokenMedianMs: number;
  readonly firstTokenP99Ms: number;
  readonly requestsPerSecond: number;
  /** Known for our own worker only. */
  readonly kvBytes: number | null;
}

export interface Script {
  readonly key: string;
  readonly userTexts: readonly string[];
}

export interface Traffic {
  readonly systemText: string;
  readonly scripts: readonly Script[];
  readonly fields: object;
}

/** Runs every conversation's first turn, then every second turn, and so on, on a new gateway. */
export async function measureCost(
  gateway: GatewayProcess,
  workload: Workload,
  { systemText, scripts, fields }: Traffic,
): Promise<Cost> {
  const conversations = scripts.map((script) => ({
    ...script,
    messages: [{ role: "system", content: systemText }],
  }));
  const timesMs: number[] = [];
  const startedMs = performance.now();
  for (let turn = 0; turn < workload.turns; turn++) {
    await inParallel(conversations, workload.concurrency, async ({ key, userTexts, messages }) => {
      messages.push({ role: "user", content: userTexts[turn] ?? "" });
      const request = { messages, max_tokens: workload.outputTokens, temperature: 0, ...fields };
      const reply = await gateway.endpoint.ask(key, request);
      messages.push({ role: "assistant", content: reply.text });
      timesMs.push(reply.firstTokenMs);
    });
  }
  const elapsedSeconds = (performance.now() - startedMs) / 1000;

  // From the gateway's own counters, since padding keeps cached tokens out of replies.
  const promptTokens = await gateway.metric("tokens_total", 'kind="prompt"');
  const cachedTokens = await gateway.metric("tokens_total", 'kind="cached"');
  const warmupTokens = await gateway.metric("warmup_tokens", "");
  return {
    requests: timesMs.length,
    promptTokens,
    prefillTokens: promptTokens - cachedTokens + warmupTokens,
    warmupTokens,
    hitRatio: cachedTokens / promptTokens,
    firstTokenMedianMs: median(timesMs),
    firstTokenP99Ms: quantile(timesMs, 0.99),
    requestsPerSecond: timesMs.length / elapsedSeconds,
    kvBytes:
      (await gateway.metric("worker_resident_bytes", "")) > 0
        ? await gateway.metric("worker_cache_bytes", "")
        : null,
  };
}
