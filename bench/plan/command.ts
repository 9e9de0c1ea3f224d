import { InputError } from "../../proto/input/input-error.ts";
import { makeOutputFolder, writeReports } from "../report/output.ts";
import type { ChoiceFlags } from "./choices.ts";
import { type Hardware, type HardwareFlags, hardwareOf, requestBytesOf } from "./hardware.ts";
import type { Opening } from "./logs/log.ts";
import { type LogOptions, openLog } from "./logs/open-log.ts";
import { planOf } from "./plan.ts";
import { choicesCsv, curveCsv, designsCsv } from "./report/csv.ts";
import { summaryOf } from "./report/summary.ts";
import { type Description, describedTraffic } from "./traffic/description.ts";
import { checkCacheOptions, LogStudy } from "./traffic/log-study.ts";
import { type LoadOptions, loggedTraffic } from "./traffic/logged.ts";
import type { Traffic } from "./traffic/traffic.ts";

export interface PlanFlags
  extends HardwareFlags,
    ChoiceFlags,
    LoadOptions,
    Partial<Description>,
    Partial<LogOptions> {
  /** The flags that were not given. */
  readonly defaulted: readonly string[];
  readonly json?: boolean;
  readonly out?: string;
}

/** `kvfence plan`. */
export async function runPlan(flags: PlanFlags): Promise<void> {
  const hardware = await hardwareOf(flags);
  if (flags.out !== undefined) makeOutputFolder(flags.out);
  const { traffic, openings } = await trafficOf(flags, hardware);
  const plan = planOf(traffic, hardware, flags, openings);
  const json = JSON.stringify(plan, null, 2);
  const subject = { plan, traffic, hardware, flags };
  if (flags.out !== undefined) {
    const { pageOf } = await import("./report/page.ts");
    writeReports(flags.out, {
      "plan.html": await pageOf(subject),
      "plan.json": `${json}\n`,
      "plan.csv": designsCsv(plan),
      "plan-choices.csv": choicesCsv(plan),
      "plan-curve.csv": curveCsv(plan),
    });
  }
  if (flags.json) for (const warning of traffic.warnings) console.error(warning);
  console.log(flags.json ? json : summaryOf(subject));
}

export async function trafficOf(
  flags: PlanFlags,
  hardware: Hardware,
): Promise<{ traffic: Traffic; openings?: readonly Opening[] }> {
  const { trace, sessions, contextTokens, publicTokens } = flags;
  if (trace !== undefined) {
    checkCacheOptions(flags);
    const log = await openLog({ ...flags, trace });
    const meanTokens = log.promptTokens / log.requestCount;
    const hostTokens =
      hardware.host && (hardware.host.bytes * meanTokens) / requestBytesOf(hardware, meanTokens);
    const study = await LogStudy.of(log, flags, hostTokens);
    const readings = [];
    for (const other of log.otherReadings)
      readings.push(await LogStudy.of(other, flags, hostTokens));
    return { traffic: loggedTraffic(study, flags, { readings }), openings: log.openings };
  }
  if (sessions === undefined || contextTokens === undefined || publicTokens === undefined) {
    throw new InputError(
      "give --trace, or all of --sessions, --context-tokens and --public-tokens",
    );
  }
  return { traffic: describedTraffic({ ...flags, sessions, contextTokens, publicTokens }) };
}
