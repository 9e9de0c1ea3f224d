import { formatNumber, formatPercent } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import { ChatEndpoint } from "../chat-endpoint.ts";
import { embeddedModel, randomKey, startGatewayProcess } from "../gateway-process.ts";
import { inParallel } from "../in-parallel.ts";
import { median, quantile } from "../stats/quantile.ts";

export interface FirstTokenFlags {
  readonly source: string;
  readonly promptWords: number;
  readonly prompts: number;
  readonly headroom: number;
  readonly threads?: number;
}

const CONCURRENCIES = [1, 2, 4, 8];
const OUTPUT_TOKENS = 8;

interface Row {
  readonly concurrency: number;
  readonly isPadded: boolean;
  readonly medianMs: number;
  readonly p99Ms: number;
  readonly overrunRate: number;
}

/** Time to first token with and without `auto` padding, as load grows. */
export async function measureFirstTokens(flags: FirstTokenFlags): Promise<Row[]> {
  const keys = { plain: randomKey(), padded: randomKey() };
  const gateway = await startGatewayProcess({
    models: { model: embeddedModel(flags.source, { threads: flags.threads }) },
    policies: {
      plain: { scope: "shared" },
      padded: { scope: "shared", padding: { auto: true, headroom: flags.headroom } },
    },
    keys: Object.entries(keys).map(([policy, key]) => ({ key, tenant: "bench", policy })),
  });
  const endpoint = new ChatEndpoint(gateway.url, "model");
  const overrunCount = (): Promise<number> => gateway.metric("padding_total", 'outcome="overrun"');

  const rows: Row[] = [];
  try {
    for (const concurrency of CONCURRENCIES) {
      for (const isPadded of [false, true]) {
        console.error(`${concurrency} at a time, ${isPadded ? "padded" : "unpadded"}`);
        const overrunsBefore = await overrunCount();
        const timesMs = await firstTokenTimes(
          endpoint,
          isPadded ? keys.padded : keys.plain,
          concurrency,
          flags,
        );
        const overrunRate = ((await overrunCount()) - overrunsBefore) / timesMs.length;
        rows.push({
          concurrency,
          isPadded,
          medianMs: median(timesMs),
          p99Ms: quantile(timesMs, 0.99),
          overrunRate,
        });
      }
    }
  } finally {
    await endpoint.close();
    await gateway.stop();
  }
  return rows;
}

/** Each prompt is sent twice, so half of the requests are hits. */
async function firstTokenTimes(
  endpoint: ChatEndpoint,
  key: string,
  concurrency: number,
  flags: FirstTokenFlags,
): Promise<number[]> {
  const timesMs: number[] = [];
  const texts = Array.from({ length: flags.prompts }, () => freshText(flags.promptWords));
  await inParallel(texts, concurrency, async (content) => {
    const fields = {
      messages: [{ role: "user", content }],
      max_tokens: OUTPUT_TOKENS,
      ignore_eos: true,
    };
    for (let repeat = 0; repeat < 2; repeat++)
      timesMs.push((await endpoint.ask(key, fields)).firstTokenMs);
  });
  return timesMs;
}

export function firstTokenSummary(rows: readonly Row[]): string {
  return formatTable([
    ["First token", "Median ms", "99th percentile ms", "Overruns"],
    ...rows.map(({ concurrency, isPadded, medianMs, p99Ms, overrunRate }) => [
      `${concurrency} at a time, ${isPadded ? "padded" : "unpadded"}`,
      formatNumber(medianMs),
      formatNumber(p99Ms),
      isPadded ? formatPercent(overrunRate) : "",
    ]),
  ]);
}
