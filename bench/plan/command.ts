import { InputError } from "../../proto/input/input-error.ts";
import { makeOutputFolder, writeReports } from "../report/output.ts";
import type { Demand } from "./demand.ts";
import { type Fleet, fleetDemand } from "./fleet.ts";
import { type HardwareFlags, hardwareOf } from "./hardware.ts";
import { curveCsv, designsCsv, summaryOf } from "./presentation.ts";
import { sizePlan } from "./sizing.ts";
import { type TraceOptions, traceDemand } from "./trace.ts";

export interface PlanFlags extends HardwareFlags, Partial<Fleet>, Partial<TraceOptions> {
  readonly trace?: string;
  readonly json?: boolean;
  readonly out?: string;
}

const DEFAULT_TURN_TOKENS = 256;

/** `kvfence plan`. */
export async function runPlan(flags: PlanFlags): Promise<void> {
  const hardware = hardwareOf(flags);
  if (flags.out !== undefined) makeOutputFolder(flags.out);
  const plan = sizePlan(await demandOf(flags), hardware);
  const json = JSON.stringify(plan, null, 2);
  if (flags.out !== undefined) {
    const { pageOf } = await import("./page.ts");
    writeReports(flags.out, {
      "plan.html": await pageOf(plan, hardware),
      "plan.json": `${json}\n`,
      "plan.csv": designsCsv(plan),
      "plan-curve.csv": curveCsv(plan),
    });
  }
  console.log(flags.json ? json : summaryOf(plan, hardware));
}

async function demandOf(flags: PlanFlags): Promise<Demand> {
  const { trace, sessions, contextTokens, publicTokens } = flags;
  if (trace !== undefined) return traceDemand({ replicas: 1, ...flags, path: trace });
  if (sessions === undefined || contextTokens === undefined || publicTokens === undefined) {
    throw new InputError(
      "give --trace, or all of --sessions, --context-tokens and --public-tokens",
    );
  }
  return fleetDemand({
    tenants: 1,
    turns: 1,
    turnTokens: DEFAULT_TURN_TOKENS,
    ...flags,
    sessions,
    contextTokens,
    publicTokens,
  });
}
