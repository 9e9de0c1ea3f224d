import { setTimeout as sleep } from "node:timers/promises";
import { shuffled } from "../../proto/support/seeded-random.ts";
import { TINY_SOURCE } from "../../proto/worker/settings.ts";
import { type Auc, areaUnderCurve } from "../stats/auc.ts";
import { median } from "../stats/quantile.ts";
import { tally } from "../stats/tally.ts";
import { requestFor } from "../worker/asking.ts";
import { BEHAVIOURS, type BehaviourName, FLOOD_REQUESTS, randomText } from "./behaviours.ts";
import { type Rig, withRig } from "./rig.ts";

const NAMES = Object.keys(BEHAVIOURS) as BehaviourName[];
const OBSERVABLES = ["longestGapMs", "durationMs"] as const;
const STREAM_TOKENS = 16;
const CONTEXT_TOKENS = 512;
/** Lets the worker notice a hang-up, so that one trial's work does not reach into the next. */
const SETTLING_MS = 5;
/** Without lanes, the leak shows in this many. */
const CONTROL_SAMPLES = 50;

/** Of one stream, from its first token on. */
type Observed = Record<(typeof OBSERVABLES)[number], number>;

/** An AUC above 0.5 means that the stream is slower beside this behaviour than beside an idle tenant. */
export interface Felt extends Auc {
  readonly behaviour: BehaviourName;
  readonly observable: keyof Observed;
  readonly medianAddedMs: number;
}

export interface Neighbour {
  readonly withLanes: readonly Felt[];
  readonly withoutLanes: readonly Felt[];
  readonly samples: number;
  readonly controlSamples: number;
  readonly overruns: number;
}

/** Times one tenant's streams, while another does things in a random order. */
export async function measureNeighbour(samples: number, laneSlotMs?: number): Promise<Neighbour> {
  const settings = {
    source: TINY_SOURCE,
    threads: 1,
    contextTokens: CONTEXT_TOKENS,
    tenantCount: 2,
    streamCount: FLOOD_REQUESTS,
    laneSlotMs,
  };
  const controlSamples = Math.min(samples, CONTROL_SAMPLES);
  const withoutLanes = await withRig(settings, false, (rig) => compare(rig, controlSamples));
  return withRig(settings, true, async (rig) => {
    const withLanes = await compare(rig, samples);
    return { withLanes, withoutLanes, samples, controlSamples, overruns: await rig.overruns() };
  });
}

async function compare(rig: Rig, samples: number): Promise<Felt[]> {
  // The first of each starts threads and compiles code.
  for (const name of NAMES) await trial(rig, name);
  const trials: (Observed & { name: BehaviourName })[] = [];
  for (let sample = 0; sample < samples; sample++) {
    if (sample % 100 === 0) console.error(`Sample ${sample + 1} of ${samples}`);
    for (const name of shuffled(NAMES, Math.random)) {
      trials.push({ name, ...(await trial(rig, name)) });
    }
  }

  const valuesOf = (behaviour: BehaviourName, observable: keyof Observed): number[] =>
    trials.filter(({ name }) => name === behaviour).map((one) => one[observable]);
  return NAMES.filter((name) => name !== "idle").flatMap((behaviour) =>
    OBSERVABLES.map((observable) => {
      const [idle, busy] = [valuesOf("idle", observable), valuesOf(behaviour, observable)];
      const medianAddedMs = median(busy) - median(idle);
      return { behaviour, observable, ...areaUnderCurve(tally(idle, busy)), medianAddedMs };
    }),
  );
}

async function trial({ endpoint, keys }: Rig, name: BehaviourName): Promise<Observed> {
  const [ownKey = "", neighbourKey = ""] = keys;
  let onToken = (): void => {};
  const firstToken = new Promise<void>((resolve) => {
    onToken = resolve;
  });
  const stream = endpoint.ask(ownKey, requestFor(randomText(2), STREAM_TOKENS), { onToken });
  const acting = Promise.race([firstToken, stream]).then(() =>
    BEHAVIOURS[name](endpoint, neighbourKey),
  );
  const [{ tokenTimesMs, firstTokenMs, lastByteMs }] = await Promise.all([stream, acting]);
  await sleep(SETTLING_MS);

  if (tokenTimesMs.length < 2)
    throw new Error("a whole stream fitted into one slot; lower --lane-slot-ms");
  const gapsMs = tokenTimesMs.slice(1).map((atMs, index) => atMs - (tokenTimesMs[index] ?? 0));
  return { longestGapMs: Math.max(...gapsMs), durationMs: lastByteMs - firstTokenMs };
}
