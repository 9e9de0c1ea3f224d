import { formatNumber, formatPercent } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import { embeddedModel, type GatewayProcess, randomKey, withGateway } from "../gateway-process.ts";
import { inParallel } from "../in-parallel.ts";
import { median, quantile } from "../stats/quantile.ts";

export interface FirstTokenFlags {
  readonly source: string;
  readonly promptWords: number;
  readonly prompts: number;
  readonly atATime: readonly number[];
  readonly headroom: number;
  readonly threads?: number;
}

const OUTPUT_TOKENS = 8;
/** Unpadded requests are not slowed by a queue's model, so fewer of them give as steady a figure. */
const MAX_UNPADDED_PROMPTS = 200;
const POLICY_WORDS = { plain: "unpadded", noReuse: "no reuse", padded: "padded" } as const;
type PolicyName = keyof typeof POLICY_WORDS;

interface Row {
  readonly concurrency: number;
  readonly policy: PolicyName;
  readonly isPadded: boolean;
  readonly requests: number;
  readonly medianMs: number;
  readonly p99Ms: number;
  readonly requestsPerSecond: number;
  /** Of the prompts' tokens, those that the engine computed. */
  readonly computedShare: number;
  /** Of first tokens. */
  readonly overrunRate: number;
  /** Replies in which a later token was late. */
  readonly missedBeatRate: number;
}

/** Time to first token and throughput, as load grows: shared, without reuse, and with `auto` padding. */
export async function measureFirstTokens(flags: FirstTokenFlags): Promise<Row[]> {
  const padding = { auto: true, headroom: flags.headroom, overrunsPerHour: 1000 };
  const policies = {
    plain: { scope: "shared" },
    noReuse: { scope: "request" },
    padded: { scope: "shared", padding },
  };
  const rows: Row[] = [];
  for (const policy of Object.keys(policies) as PolicyName[]) {
    // A gateway for each, since unpadded work would stay in the padded requests' queue.
    const key = randomKey();
    const config = {
      models: { model: embeddedModel(flags.source, { threads: flags.threads }) },
      policies: { [policy]: policies[policy] },
      keys: [{ key, tenant: "bench", policy }],
    };
    await withGateway(config, async (gateway) => {
      for (const concurrency of flags.atATime) {
        console.error(`${concurrency} at a time, ${POLICY_WORDS[policy]}`);
        rows.push(await measureRow(gateway, key, { policy, concurrency }, flags));
      }
    });
  }
  return rows.sort((left, right) => left.concurrency - right.concurrency);
}

/** Each prompt is sent twice, so half of the requests are hits. */
async function measureRow(
  gateway: GatewayProcess,
  key: string,
  { policy, concurrency }: Pick<Row, "policy" | "concurrency">,
  { prompts, promptWords }: FirstTokenFlags,
): Promise<Row> {
  const isPadded = policy === "padded";
  const length = isPadded ? prompts : Math.min(prompts, MAX_UNPADDED_PROMPTS);
  const texts = Array.from({ length }, () => freshText(promptWords));
  const timesMs: number[] = [];
  const before = await countsOf(gateway);
  const startedMs = performance.now();
  await inParallel(texts, concurrency, async (content) => {
    const messages = [{ role: "user", content }];
    const fields = { messages, max_tokens: OUTPUT_TOKENS, ignore_eos: true };
    for (let repeat = 0; repeat < 2; repeat++) {
      timesMs.push((await gateway.endpoint.ask(key, fields)).firstTokenMs);
    }
  });
  const seconds = (performance.now() - startedMs) / 1000;
  const after = await countsOf(gateway);
  const added = (name: keyof Counts): number => after[name] - before[name];
  return {
    concurrency,
    policy,
    isPadded,
    requests: timesMs.length,
    medianMs: median(timesMs),
    p99Ms: quantile(timesMs, 0.99),
    requestsPerSecond: timesMs.length / seconds,
    computedShare: 1 - added("cached") / added("prompt"),
    overrunRate: added("overruns") / timesMs.length,
    missedBeatRate: added("missedBeats") / timesMs.length,
  };
}

type Counts = Record<"prompt" | "cached" | "overruns" | "missedBeats", number>;

async function countsOf({ metric }: GatewayProcess): Promise<Counts> {
  return {
    prompt: await metric("tokens_total", '"prompt"'),
    cached: await metric("tokens_total", '"cached"'),
    overruns: await metric("padding_total", '"overrun"'),
    missedBeats: await metric("padding_total", '"missed_beat"'),
  };
}

export function firstTokenSummary(rows: readonly Row[]): string {
  const lateOf = ({ isPadded, requests, overrunRate, missedBeatRate }: Row): string => {
    const [first, later] = [overrunRate, missedBeatRate].map((rate) => Math.round(rate * requests));
    return isPadded ? `${first} and ${later} of ${requests}` : "";
  };
  return formatTable([
    ["First token", "Median ms", "99th ms", "Requests/s", "Computed", "Late first and later"],
    ...rows.map((row) => [
      `${row.concurrency} at a time, ${POLICY_WORDS[row.policy]}`,
      formatNumber(row.medianMs),
      formatNumber(row.p99Ms),
      row.requestsPerSecond.toFixed(1),
      formatPercent(row.computedShare),
      lateOf(row),
    ]),
  ]);
}
