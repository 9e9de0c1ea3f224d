import type { HttpModel } from "../../../../proto/config/models.ts";
import { needsIsolation } from "../../../isolation/unisolated.ts";
import {
  type Assessment,
  type Claim,
  fails,
  holds,
  NO_PUBLIC_PROMPTS,
  type Promises,
  paddingClaim,
  type ReplicaAssessment,
} from "../../assessment.ts";
import type { Assessments, SharingReport } from "../modes/base/mode.ts";
import type { CarrierProbes, Verified } from "../modes/carriers/probes.ts";
import type { Misnaming } from "../wire/server/served-models.ts";
import { assessLanes } from "./lanes.ts";
import { priorityFindings } from "./priority.ts";
import { findingsBeside, probeEveryCarrier } from "./side-caches.ts";

const NOTHING_SHARED: SharingReport = { shapes: [], shares: [], findings: [] };

/** For a replica whose first round has just run. `entry` is the config's own, which may not verify. */
export async function assessReplica(
  verifier: Verified & { readonly carriers: CarrierProbes; readonly misnaming?: Misnaming },
  entry: HttpModel,
  signal: AbortSignal,
): Promise<ReplicaAssessment> {
  const { adapter, modes, seal, carriers, evidence, context } = verifier;
  const version = evidence.fingerprint?.version;
  // Any other finding would follow from this one, and send the operator to mend what is sound.
  if (verifier.misnaming) {
    const findings = [{ severity: "error", ...verifier.misnaming } as const];
    const promises = promisesInService(verifier);
    return { reachable: true, version, promises, shapes: [], shares: [], findings };
  }
  await probeEveryCarrier(verifier, carriers);
  const { P1, P2, P3 } = assessModes(verifier);
  let measured: SharingReport | undefined;
  for (const mode of modes) measured ??= await mode.measureSharing?.(seal, P1.claim.holds, signal);
  const { claim, shapes, shares, findings } = measured ?? NOTHING_SHARED;

  const setting = entry.cache === "none" ? "cache: none" : "publicMode: copy";
  return {
    reachable: true,
    version,
    promises: promisesOf(
      verifier,
      entry,
      { P1, P3 },
      claim ?? P2?.claim ?? unshared(verifier, setting),
    ),
    shapes,
    shares,
    findings: [
      ...P1.findings,
      ...findingsBeside(verifier, carriers),
      ...P3.findings,
      ...findings,
      ...assessLanes(adapter, context.callers).findings,
      ...priorityFindings(
        adapter,
        context.callers,
        modes.some((mode) => mode.pluginUse?.status?.ordersByPriority),
      ),
    ],
  };
}

/** From what the running gateway's own checks have shown. */
export function promisesInService(verifier: Verified): Promises {
  const assessed = assessModes(verifier);
  const sharing = assessed.P2?.claim ?? unshared(verifier, "each caller has a copy");
  return promisesOf(verifier, verifier.adapter.entry, assessed, sharing);
}

function unshared({ context }: Verified, reason: string): Claim {
  return context.prompts.length === 0 ? NO_PUBLIC_PROMPTS : fails(reason);
}

/** Adds those that follow alike under every mode. */
function promisesOf(
  { adapter, evidence, context }: Verified,
  { verify }: HttpModel,
  { P1, P3 }: Record<"P1" | "P3", Assessment>,
  sharing: Claim,
): Promises {
  const failsClosed = (): Claim => {
    if (!verify) return fails("verify: false turns the probe off");
    if (evidence.severalServersReason) return fails("servers that were not probed get traffic");
    return holds(
      `${adapter.dialect.title} is probed before it gets traffic, and again on a schedule`,
    );
  };
  return {
    P1: P1.claim,
    P2: sharing,
    P3: P3.claim,
    P4: P1.claim.holds ? holds("replies are rebuilt from an allowlist") : fails("it rests on P1"),
    P5: paddingClaim(context.callers),
    P6: failsClosed(),
    P7: assessLanes(adapter, context.callers).claim,
  };
}

/** What the modes say, unless the server or the deployment overrules them. */
function assessModes(verifier: Verified): Assessments & Record<"P1" | "P3", Assessment> {
  const all = verifier.modes.map((mode) => mode.assess?.());
  const firstOn = (promise: keyof Assessments): Assessment | undefined =>
    all.find((each) => each?.[promise])?.[promise];

  const oneCache = "the engine has one cache for all; give a tenant its own replicas with pool";
  const { claim, findings } = firstOn("P3") ?? { claim: fails(oneCache), findings: [] };
  const { pool } = verifier.context;
  const dedicated = pool && holds(`between tenants: the replica is dedicated to ${pool}`);
  return {
    P1: assessServer(verifier) ?? firstOn("P1") ?? { claim: fails("unproven"), findings: [] },
    P2: firstOn("P2"),
    P3: { claim: !claim.holds && dedicated ? dedicated : claim, findings },
  };
}

/** Why P1 fails under any mode, if it does. */
function assessServer({ evidence, context }: Verified): Assessment | undefined {
  const { settings, severalServersReason, trust } = evidence;
  if (settings?.openCache !== undefined) {
    const severity = needsIsolation(context.callers) ? "error" : "note";
    return {
      claim: fails("all callers share a cache; the replica serves scope shared only"),
      findings: [{ severity, ...settings.openCache }],
    };
  }
  if (severalServersReason === undefined || trust.leaks) return undefined;
  const problem = `The URL leads to several servers, and the probe reached only some: ${severalServersReason}.`;
  const fix = "List each server's own URL, or a name that resolves to all of them with dns: true.";
  return {
    claim: fails("not claimed for servers that were not probed"),
    findings: [{ severity: "error", problem, fix }],
  };
}
