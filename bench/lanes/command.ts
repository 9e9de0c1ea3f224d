import { cpus } from "node:os";
import {
  DEFAULT_SOURCE,
  defaultThreads,
  type WorkerSettings,
} from "../../proto/worker/settings.ts";
import { measureNeighbour } from "./neighbour.ts";
import { measurePrice, type Price, type PricePlan } from "./price.ts";
import { neighbourSummary, priceSummary } from "./summary.ts";

export interface LanesBenchFlags
  extends PricePlan,
    Pick<WorkerSettings, "weights" | "threads" | "laneSlotMs"> {
  readonly only?: "price" | "neighbour";
  readonly source?: string;
  readonly tenants: readonly number[];
  readonly samples: number;
  readonly json?: boolean;
}

/** `kvfence bench lanes`. */
export async function runLanesBench(flags: LanesBenchFlags): Promise<void> {
  const { source = DEFAULT_SOURCE, threads = defaultThreads(), weights, laneSlotMs, only } = flags;
  const prices: Price[] = [];
  for (const tenantCount of only === "neighbour" ? [] : flags.tenants) {
    prices.push(await measurePrice({ source, weights, threads, laneSlotMs, tenantCount }, flags));
  }
  const neighbour =
    only === "price" ? undefined : await measureNeighbour(flags.samples, laneSlotMs);

  if (flags.json) {
    const setting = { source, precision: weights, threads, cpu: cpus()[0]?.model };
    console.log(JSON.stringify({ schemaVersion: 1, ...setting, prices, neighbour }, null, 2));
    return;
  }
  const heading = `${source}, ${weights}, ${threads} threads; medians of ${flags.rounds} rounds`;
  const sections = [
    prices.length > 0 && `${heading}\n\n${priceSummary(prices)}`,
    neighbour && neighbourSummary(neighbour),
  ];
  console.log(sections.filter(Boolean).join("\n\n"));
}
