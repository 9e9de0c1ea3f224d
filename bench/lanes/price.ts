import { median } from "../stats/quantile.ts";
import { askOf, type MakeText, rateTogether, type Timing, textMaker } from "../worker/asking.ts";
import { type Rig, type RigSettings, withRig } from "./rig.ts";

export interface PricePlan {
  readonly streams: readonly number[];
  readonly promptTokens: number;
  readonly outputTokens: number;
  readonly rounds: number;
  /** The requests that each stream of a busy tenant sends, one after another. */
  readonly turns: number;
  readonly sampled?: boolean;
}

/** Medians over the rounds. */
export interface Figures {
  /** By each tenant's number of streams: the output of all tenants, in tokens a second. */
  readonly allBusyTps: Readonly<Record<number, number>>;
  /** Of one request, while every other tenant is idle. */
  readonly loneFirstTokenMs: number;
  readonly loneReplyMs: number;
}

export interface Price {
  readonly tenants: number;
  readonly withLanes: Figures;
  readonly withoutLanes: Figures;
  readonly overruns: number;
}

interface Round {
  readonly allBusyTps: readonly number[];
  readonly lone: Timing;
}

/** Alternates a gateway that has lanes with one that has none. */
export function measurePrice(
  settings: Omit<RigSettings, "streamCount">,
  plan: PricePlan,
): Promise<Price> {
  const sized = { ...settings, streamCount: Math.max(...plan.streams) };
  return withRig(sized, false, (plain) =>
    withRig(sized, true, async (laned) => {
      const freshText = await textMaker(askOf(plain.endpoint, plain.keys[0] ?? ""));
      const rounds = { plain: [] as Round[], laned: [] as Round[] };
      for (let round = 1; round <= plan.rounds; round++) {
        console.error(`${settings.tenantCount} tenants: round ${round} of ${plan.rounds}`);
        rounds.plain.push(await measureRound(plain, freshText, plan));
        rounds.laned.push(await measureRound(laned, freshText, plan));
      }
      return {
        tenants: settings.tenantCount,
        withLanes: figuresOf(rounds.laned, plan),
        withoutLanes: figuresOf(rounds.plain, plan),
        overruns: await laned.overruns(),
      };
    }),
  );
}

async function measureRound(
  { endpoint, keys }: Rig,
  freshText: MakeText,
  { streams, promptTokens, outputTokens, turns, sampled }: PricePlan,
): Promise<Round> {
  const fields = sampled ? { temperature: 1, top_p: 0.95 } : {};
  const requestBy = (key: string) => (): Promise<Timing> =>
    askOf(endpoint, key, fields)(freshText(promptTokens), outputTokens);
  const lone = await requestBy(keys[0] ?? "")();
  const streamBy = (key: string) => async (): Promise<Timing> => {
    let total = await requestBy(key)();
    for (let turn = 1; turn < turns; turn++) {
      total = {
        ...total,
        outputTokens: total.outputTokens + (await requestBy(key)()).outputTokens,
      };
    }
    return total;
  };
  const allBusyTps: number[] = [];
  for (const count of streams) {
    allBusyTps.push(await rateTogether(keys.flatMap((key) => Array(count).fill(streamBy(key)))));
  }
  return { allBusyTps, lone };
}

function figuresOf(rounds: readonly Round[], { streams }: PricePlan): Figures {
  const rateAt = (index: number): number =>
    median(rounds.map(({ allBusyTps }) => allBusyTps[index] ?? 0));
  return {
    allBusyTps: Object.fromEntries(streams.map((count, index) => [count, rateAt(index)])),
    loneFirstTokenMs: median(rounds.map(({ lone }) => lone.firstTokenMs)),
    loneReplyMs: median(rounds.map(({ lone }) => lone.lastByteMs)),
  };
}
