import { cpus } from "node:os";
import {
  DEFAULT_SOURCE,
  defaultThreads,
  type WorkerSettings,
} from "../../proto/worker/settings.ts";
import { publish } from "../report/output.ts";
import { measureNeighbour } from "./neighbour.ts";
import { measurePrice, type Price, type PricePlan } from "./price.ts";
import type { RigSettings } from "./rig.ts";
import { neighbourSummary, priceSummary } from "./summary.ts";

/** A made-up prompt can come out a little longer than was asked. */
const SPARE_TOKENS = 8;

export interface LanesBenchFlags
  extends PricePlan,
    Pick<WorkerSettings, "weights" | "threads" | "laneSlotMs"> {
  readonly only?: "price" | "neighbour";
  readonly source?: string;
  readonly tenants: readonly number[];
  readonly samples: number;
  readonly url?: string;
  readonly engine: string;
  readonly model?: string;
  readonly promptShare?: number;
  readonly headroom?: number;
  readonly json?: boolean;
}

/** `kvfence bench lanes`. */
export async function runLanesBench(flags: LanesBenchFlags): Promise<void> {
  const { url, threads = defaultThreads(), weights, laneSlotMs } = flags;
  const source = url ?? flags.source ?? DEFAULT_SOURCE;
  const only = url === undefined ? flags.only : "price";
  const engine = url === undefined ? undefined : engineOf(flags);
  const prices: Price[] = [];
  for (const tenantCount of only === "neighbour" ? [] : flags.tenants) {
    prices.push(
      await measurePrice({ source, weights, threads, laneSlotMs, tenantCount, engine }, flags),
    );
  }
  const neighbour =
    only === "price" ? undefined : await measureNeighbour(flags.samples, laneSlotMs);

  const setting = { source, precision: weights, threads, cpu: cpus()[0]?.model };
  const subject = engine
    ? `${flags.engine} at ${url}`
    : `${source}, ${weights}, ${threads} threads`;
  const heading = `${subject}; medians of ${flags.rounds} rounds`;
  const sections = [
    prices.length > 0 && `${heading}\n\n${priceSummary(prices)}`,
    neighbour && neighbourSummary(neighbour),
  ];
  publish("lanes", { ...setting, prices, neighbour }, sections.filter(Boolean).join("\n\n"), flags);
}

function engineOf(flags: LanesBenchFlags): RigSettings["engine"] {
  const { engine, url, model: upstreamModel, promptShare, headroom, promptTokens } = flags;
  return {
    entry: { engine, urls: [url], upstreamModel, allowFields: ["ignore_eos"] },
    lanePacing: { promptShare, headroom, maxPromptTokens: promptTokens + SPARE_TOKENS },
  };
}
