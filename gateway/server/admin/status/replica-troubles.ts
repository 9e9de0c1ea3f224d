import type { Replica } from "../../../engines/replica.ts";
import { type Failure, type Fortunes, failuresIn } from "../../../fleet/health/outcomes.ts";
import type { Model } from "../../../fleet/model.ts";
import type { ServerHistories } from "../../../isolation/server-history.ts";
import type { Deployment } from "../../deployment.ts";
import type { Trouble } from "./trouble.ts";

/** Fewer in a row may be chance. */
export const MIN_FAILURES = 3;
const RESTART = "Read the engine's log, and restart it.";

/** How the page's sentences name a replica. */
export function labelOf(model: string, { name }: Replica): string {
  return `${name}, a replica of ${model},`;
}

/** What the gateway's own checks have found. */
export function* replicaTroubles({ fleet, histories }: Deployment): Generator<Trouble> {
  for (const model of fleet.models.values()) {
    yield* unservedIn(model);
    for (const replica of model.members.replicas) {
      const label = labelOf(model.name, replica);
      if (replica.probeState === "leaks") yield leakOf(label, replica, histories);
      const trouble = unfitnessOf(label, replica);
      if (trouble) yield trouble;
    }
  }
}

/** What callers' requests have met, which a replica that passes every check can still fail. */
export function requestTroubleOf(label: string, threads: readonly Fortunes[]): Trouble | undefined {
  const failures = failuresIn(threads);
  const [first, latest] = [failures[0], failures.at(-1)];
  if (first === undefined || latest === undefined || failures.length < MIN_FAILURES) return;
  const facts = { cause: latest.reason, sinceMs: first.atMs };
  if (isBeyondOneCaller(failures)) {
    const remedy = `${RESTART} If it is only overloaded, add a replica or lower \`limits.maxRequestsPerReplica\`.`;
    return { ...facts, title: `${label} fails every request`, remedy };
  }
  return {
    ...facts,
    title: `${label} fails the requests of one caller of ${first.tenant}`,
    remedy: "Nobody else has tried since, so the requests may be at fault. Read the engine's log.",
    isMild: true,
  };
}

export function isBeyondOneCaller(failures: readonly Failure[]): boolean {
  return failures.some((each) => each.isConclusive || each.principal !== failures[0]?.principal);
}

/** A tenant with replicas of its own gets no others, so each pool stands or falls alone. */
function* unservedIn({ name, members: { decoders } }: Model): Generator<Trouble> {
  if (decoders.length === 0) {
    const remedy = "Start a replica, or correct the name in `urls`.";
    yield { title: `No replica of ${name} can serve`, cause: "none has been found", remedy };
  }
  const pools = new Set(decoders.map(({ pool }) => pool));
  for (const pool of pools) {
    const members = decoders.filter((replica) => replica.pool === pool);
    if (members.some(({ isReady }) => isReady)) continue;
    const others = pools.size > 1 ? " tenants that have none of their own" : "";
    const whom = pool === undefined ? others : ` the tenant ${pool}`;
    yield {
      title: `No replica of ${name} can serve${whom}`,
      cause: `these are not ready: ${members.map((replica) => replica.name).join(", ")}`,
      remedy: `Mend one of them, or add another to \`urls\`${pool ? ` with \`pool: ${pool}\`` : ""} and reload.`,
    };
  }
}

function leakOf(label: string, { name }: Replica, histories: ServerHistories): Trouble {
  const leaks = histories.of(name).record.findings.filter(({ flaw }) => flaw.kind === "leak");
  return {
    title: `${label} let one domain hit another's prompt, and gets no private traffic`,
    cause: "the engine, a proxy before it or a cache behind it ignored what keeps domains apart",
    remedy: `Mend what \`kvfence doctor\` finds, and restart the engine or empty its cache. If it stays closed, run \`kvfence reopen --config FILE --replica ${name}\`.`,
    sinceMs: leaks[0]?.atMs,
  };
}

function unfitnessOf(label: string, replica: Replica): Trouble | undefined {
  const { liveness, isReady, probeState, standing } = replica;
  if (liveness?.isLost) {
    const { fault, lossReason: cause } = liveness;
    if (fault) return { title: `${label} is ${fault}`, cause, remedy: RESTART };
    const remedy = "Start the engine, or correct `urls` or `apiKey`. It returns once it is probed.";
    return { title: `${label} is down`, cause, remedy };
  }
  if (isReady || probeState === "leaks") return undefined;
  return {
    title: `${label} is not ready`,
    cause: standing.lastProbe ? "it has not passed its probes" : "it is starting, or being probed",
    remedy: "If this lasts, `kvfence doctor` says why.",
    isMild: true,
  };
}
