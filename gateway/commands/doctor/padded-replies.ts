// What `doctor` says of padded callers who share a cache.
import type { Config } from "../../../proto/config/config.ts";
import { isHttpModel, type ModelEntry } from "../../../proto/config/models.ts";
import { type Finding, holds } from "../../engines/assessment.ts";
import { DIALECTS } from "../../engines/http/wire/request/dialects.ts";
import type { FleetContext } from "../../fleet/fleet.ts";
import type { HitOutcome } from "../../fleet/hit-comparison.ts";
import type { Model } from "../../fleet/model.ts";
import { listingsOf } from "../../fleet/offer.ts";
import { type Caller, mayUseModel, sharesUnderPadding } from "../../identity/caller.ts";
import type { ModelReport, ReplicaReport } from "./report.ts";
import { amendedInService } from "./serving-models.ts";

const OWN_TEXT = "a padded caller reuses only its own text";

const REASONS: Record<Exclude<HitOutcome, "same">, string> = {
  differs: "a hit gives other numbers than a miss",
  noNumbers: "it gives no log probabilities to compare a hit with a miss",
  noHit: "it gave no hit to compare with a miss",
  failed: "a hit could not be compared with a miss",
};

/** Adds to each replica's P5 what the gateway's own comparison of hits and misses finds there. */
export async function withPaddedReplies(
  reports: readonly ModelReport[],
  config: Config,
  context: FleetContext,
): Promise<readonly ModelReport[]> {
  if (!context.callers.some(sharesUnderPadding)) return reports;
  return amendedInService(reports, config, { ...context, prompts: [] }, async (report, model) => {
    const entry = config.models[report.name];
    const callers = callersOf(report.name, config, context.callers);
    const isWanted = entry !== undefined && callers.some(sharesUnderPadding);
    return isWanted ? compared(report, model, entry, callers) : report;
  });
}

/** Those who may call the model, or one of its adapters. */
function callersOf(modelName: string, config: Config, callers: readonly Caller[]): Caller[] {
  const listings = [...listingsOf(config).values()].filter(({ base }) => base === modelName);
  return callers.filter((caller) => listings.some(({ name }) => mayUseModel(caller, name)));
}

async function compared(
  report: ModelReport,
  model: Model,
  entry: ModelEntry,
  callers: readonly Caller[],
): Promise<ModelReport> {
  const { members, hitNumbers } = model;
  // A replica that cannot start gets the outcome `failed`.
  await members.start().catch(() => {});
  await hitNumbers.start();
  const outcomes = new Map(members.replicas.map((each) => [each.name, hitNumbers.outcomeOn(each)]));

  const outcomeOn = ({ name }: ReplicaReport): HitOutcome => outcomes.get(name) ?? "failed";
  const amend = (replica: ReplicaReport): ReplicaReport => {
    const { promises, pool } = replica;
    const served = callers.filter(({ identity }) => members.poolOf(identity.tenant) === pool);
    if (promises === undefined || !served.some(sharesUnderPadding)) return replica;
    const outcome = outcomeOn(replica);
    const peers = report.replicas.filter((each) => each.reachable && each.pool === pool);
    const reuse = reuseOf(
      outcome,
      peers.every((each) => outcomeOn(each) === "same"),
    );
    return {
      ...replica,
      promises: { ...promises, P5: holds(`${promises.P5.how}; ${reuse}`) },
      findings: [
        ...replica.findings,
        ...ownTextNotes(outcome, entry, promises.P1.holds),
        ...unpaddedNeighbourNotes(served, entry.lanes),
      ],
    };
  };
  return { ...report, replicas: report.replicas.map(amend) };
}

function reuseOf(outcome: HitOutcome, arePeersSame: boolean): string {
  if (outcome !== "same") return `${REASONS[outcome]}, so ${OWN_TEXT}`;
  const same = "a hit gives the same numbers as a miss";
  return arePeersSame
    ? `${same}, so a padded caller reuses all that its scope allows`
    : `${same} here but not on every replica, so ${OWN_TEXT}`;
}

function ownTextNotes(outcome: HitOutcome, entry: ModelEntry, isolates: boolean): Finding[] {
  if (outcome === "same" || (isHttpModel(entry) && entry.cache === "none")) return [];
  const effect = isolates
    ? "get scope user, or no reuse if they name no user"
    : "are refused unless the replica keeps users apart";
  const problem = `On this replica ${REASONS[outcome]}, so padded keys of scope shared or tenant ${effect}.`;
  return [{ severity: isolates ? "note" : "error", problem, fix: fixFor(outcome, entry) }];
}

function fixFor(outcome: Exclude<HitOutcome, "same">, entry: ModelEntry): string {
  const dialect = isHttpModel(entry) ? DIALECTS[entry.engine] : undefined;
  switch (outcome) {
    case "differs":
      return (
        dialect?.invarianceFix ??
        "Use the cpu execution provider, and a model whose attention heads share their keys and values."
      );
    case "noNumbers":
      return dialect
        ? "Let the server return five log probabilities for a token."
        : "Upgrade the worker.";
    case "noHit":
      return dialect?.cacheFix ?? "Raise cacheTokens, or the tenant's capTokens.";
    case "failed":
      return "Mend any ERROR above, or run again when the engine is less busy.";
  }
}

/** Tenants without a lane share one, and nothing inside a lane is set apart. */
function unpaddedNeighbourNotes(callers: readonly Caller[], lanes: readonly string[]): Finding[] {
  const laneOf = ({ identity }: Caller): number => lanes.indexOf(identity.tenant);
  const paddedLanes = new Set(callers.filter(sharesUnderPadding).map(laneOf));
  const isBeside = (caller: Caller): boolean =>
    caller.policy.padding === undefined && paddedLanes.has(laneOf(caller));
  if (!callers.some(isBeside)) return [];
  const problem =
    "Unpadded keys use this replica beside padded keys of scope shared or tenant, with no lane " +
    "between them. Whoever holds an unpadded key can time its own requests beside a padded guess.";
  const fix =
    "Pad every key that uses this replica, or put the padded keys in a tenant that has a lane or a replica of its own.";
  return [{ severity: "note", problem, fix }];
}
