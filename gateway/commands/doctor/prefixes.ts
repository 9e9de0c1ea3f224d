// What `doctor` says of the operator's `messages` and `prompt` entries.
import type { Config } from "../../../proto/config/config.ts";
import { withDeadline } from "../../core/deadline.ts";
import type { GatewayError } from "../../core/errors.ts";
import { asGatewayError } from "../../core/log.ts";
import { type Finding, type PromptShare, withOperatorPrefixes } from "../../engines/assessment.ts";
import type { PrefixHolder } from "../../engines/prefix-holder.ts";
import type { FleetContext } from "../../fleet/fleet.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import type { ModelReport, ReplicaReport } from "./report.ts";
import { amendedInService } from "./serving-models.ts";

interface Trial {
  readonly shares: PromptShare[];
  readonly findings: Finding[];
}

const NO_HOLDER: Finding = {
  severity: "note",
  problem: "This replica shares no entry of publicPrompts that has messages or a prompt.",
  fix: "Mend any ERROR above, or use an engine with the current plugin.",
};

/** Holds each of them on every replica that would, and releases it again. */
export async function withPrefixes(
  reports: readonly ModelReport[],
  config: Config,
  context: FleetContext,
  book: Iterable<Prefix>,
): Promise<readonly ModelReport[]> {
  // An adapter's copy would take as much room again, on a server that is in service.
  const prefixes = [...book].filter(({ adapter }) => adapter === undefined);
  if (prefixes.length === 0) return reports;
  return amendedInService(reports, config, context, async (report, { members, task }) => {
    if (task !== "generate") return report;
    // A replica that cannot start has no holder.
    await members.start().catch(() => {});
    const amend = async (replica: ReplicaReport): Promise<ReplicaReport> => {
      const served = prefixes.filter(
        ({ audience: { tenant } }) =>
          tenant === undefined || members.poolOf(tenant) === replica.pool,
      );
      if (!replica.reachable || served.length === 0) return replica;
      const holder = members.replicas.find(({ name }) => name === replica.name)?.prefixHolder;
      const trial = holder && (await tryOn(holder, served, context));
      return withTrial(replica, trial ?? { shares: [], findings: [NO_HOLDER] });
    };
    return { ...report, replicas: await Promise.all(report.replicas.map(amend)) };
  });
}

async function tryOn(
  holder: PrefixHolder,
  prefixes: readonly Prefix[],
  { limits, log }: FleetContext,
): Promise<Trial> {
  const inTime = <Result>(work: (signal: AbortSignal) => Promise<Result>): Promise<Result> =>
    withDeadline(new AbortController().signal, limits.firstTokenTimeoutMs, work);
  const trial: Trial = { shares: [], findings: [] };
  for (const prefix of prefixes) {
    try {
      const { sharedTokens } = await inTime((signal) => holder.hold(prefix, signal));
      trial.shares.push(shareOf(prefix, sharedTokens));
    } catch (error) {
      trial.findings.push(findingOf(prefix, asGatewayError(error, log)));
    }
  }
  // A pin that is left behind runs out by itself.
  await inTime((signal) => holder.release(prefixes, signal)).catch(() => {});
  return trial;
}

function shareOf({ name, audience, input }: Prefix, sharedTokens: number): PromptShare {
  const { tools = [], reasoningEffort: effort } = input.kind === "chat" ? input : {};
  return { prompt: name, tenant: audience.tenant, toolCount: tools.length, effort, sharedTokens };
}

function findingOf({ name }: Prefix, { code, message }: GatewayError): Finding {
  const fix =
    code === "prefix_does_not_fit"
      ? "Shorten it, or give the engine a larger cache."
      : "Change the entry, or let each caller compute its own copy.";
  // Every entry is tried on every model, and one that a model cannot take costs it only hits.
  const severity = code === "prefix_does_not_fit" ? "error" : "note";
  return { severity, problem: `The public prompt ${name} is not shared. ${message}`, fix };
}

function withTrial(replica: ReplicaReport, { shares, findings }: Trial): ReplicaReport {
  const { promises } = replica;
  return {
    ...replica,
    promises: promises && withOperatorPrefixes(promises, findings.length === 0),
    shares: [...(replica.shares ?? []), ...shares],
    findings: [...replica.findings, ...findings],
  };
}
