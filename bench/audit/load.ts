import { cpus } from "node:os";
import { Agent, fetch } from "undici";
import { InputError, messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import type { Ending } from "./samples.ts";
import { keyOf } from "./senders.ts";

export interface MetricsSource {
  readonly url: string;
  readonly key?: string;
}

const REQUEST_COUNTER =
  /^(?:kvfence_requests_total|vllm:request_success_total|sglang:num_requests_total)(?:\{.*\})? (\S+)/gm;
const TIMEOUT_MS = 10_000;
const MAX_BODY_BYTES = 64 * 1024 * 1024;

/** Checked here, since the errors of `fetch` would quote the password or the key. */
export function metricsSourceOf(url: string, givenKey = ""): MetricsSource {
  const parsed = URL.canParse(url) ? new URL(url) : undefined;
  if (!parsed || !/^https?:$/.test(parsed.protocol) || parsed.username || parsed.password)
    throw new InputError("--metrics-url must be an http:// or https:// URL with no password");
  return { url, key: givenKey ? keyOf("--metrics-url", givenKey) : undefined };
}

/** Call before a run, and call what it returns afterwards. */
export async function watchLoad(
  source: MetricsSource | undefined,
): Promise<(ownRequests: number) => Promise<Ending>> {
  const [startedMs, cpuBefore] = [performance.now(), cpuTimes()];
  const countBefore = source && (await requestCountAt(source));
  return async (ownRequests) => {
    const cpu = cpuTimes();
    // The trials stand without it.
    const count = source && (await requestCountAt(source).catch(() => undefined));
    const served = (count ?? Number.NaN) - (countBefore ?? Number.NaN);
    return {
      at: new Date().toISOString(),
      seconds: Math.round((performance.now() - startedMs) / 1000),
      ownRequests,
      // A counter that fell was restarted, and says nothing.
      otherRequests: served >= 0 ? Math.max(0, Math.round(served) - ownRequests) : undefined,
      clientCpuShare: (cpu.busy - cpuBefore.busy) / (cpu.all - cpuBefore.all || 1),
    };
  };
}

function cpuTimes(): { busy: number; all: number } {
  const total = { busy: 0, all: 0 };
  for (const { times } of cpus()) {
    const busy = times.user + times.nice + times.sys + times.irq;
    total.busy += busy;
    total.all += busy + times.idle;
  }
  return total;
}

async function requestCountAt({ url, key }: MetricsSource): Promise<number> {
  const headers = key ? { authorization: `Bearer ${key}` } : undefined;
  const dispatcher = new Agent({ maxResponseSize: MAX_BODY_BYTES });
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const response = await fetch(url, { headers, dispatcher, signal });
    const text = await response.text();
    if (!response.ok) throw new Error(`it answered ${response.status}`);
    if (!/^(kvfence_|vllm:|sglang:)/m.test(text))
      throw new Error("it has no metrics of kvfence, vLLM or SGLang");
    return [...text.matchAll(REQUEST_COUNTER)].reduce((sum, [, count]) => sum + Number(count), 0);
  } catch (error) {
    const cause = systemCodeOf((error as Error).cause) ?? messageOf(error);
    throw new InputError(`--metrics-url: ${cause}`);
  } finally {
    await dispatcher.destroy();
  }
}
