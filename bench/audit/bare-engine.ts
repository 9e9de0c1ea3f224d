import type { Config } from "../../proto/config/config.ts";
import { isHttpModel } from "../../proto/config/models.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import type { DoctorReport } from "./doctor.ts";
import { type AuditSettings, marginFor } from "./plan.ts";
import { isRegistered } from "./secret-locations.ts";
import { VICTIM_NAME } from "./senders.ts";

export interface NotRun {
  readonly reason: string;
}

/** Enough to show a leak, which is all that the bare engine is asked for. */
const MAX_BARE_TRIALS = 100;

const GIVE_A_SPARE = "Give a spare engine with --engine-url.";

/**
 * The gateway's audit, sent straight to one replica by two callers that nothing keeps apart. Its
 * secrets are fresh text, so they leave nothing in the cache that a real request could hit.
 */
export function bareAuditOf(
  config: Config,
  settings: AuditSettings,
  givenUrl: string | undefined,
): AuditSettings | NotRun {
  const entry = config.models[settings.model];
  if (entry === undefined || !isHttpModel(entry))
    return { reason: "The built-in worker serves only a gateway, so there is no bare engine." };
  if (isRegistered(settings.secretIn))
    return { reason: "A bare engine has no registered prefixes to audit." };
  const isScheduled =
    entry.lanes.length > 0 || Object.values(config.policies).some(({ padding }) => padding);
  if (isScheduled && givenUrl === undefined) {
    return {
      reason: `The bare engine was left alone, since padding and lanes rely on the gateway being its only client. ${GIVE_A_SPARE}`,
    };
  }
  const url = givenUrl ?? entry.urls.find(({ pool, prefill }) => !pool && !prefill)?.url;
  if (url === undefined) {
    return {
      reason: `The bare engine was left alone, since every replica is dedicated to a tenant. ${GIVE_A_SPARE}`,
    };
  }

  // Each data-parallel rank has a cache of its own, so the secret and the guess must name the same.
  const mayHaveRanks = settings.replicas > 1 && entry.engine !== "llamacpp";
  const headers = mayHaveRanks ? { "x-data-parallel-rank": "0" } : undefined;
  const sender = { key: entry.apiKey ?? "", headers };
  const samples = Math.min(settings.samples, MAX_BARE_TRIALS);
  return {
    ...settings,
    url,
    model: entry.upstreamModel ?? settings.model,
    certificateAuthority: entry.caFile && readTextFile(entry.caFile),
    victim: { ...sender, name: VICTIM_NAME, body: { user: "audit-victim" } },
    probes: [{ ...sender, name: "another caller", body: { user: "audit-probe" } }],
    samples,
    margin: Math.max(settings.margin, marginFor(samples)),
    // The counters alone would end it before its timing had shown.
    stopsEarly: false,
    replicas: 1,
    experiments: [],
    expectsPadding: false,
    expectsDelay: false,
    config: undefined,
  };
}

/** How many caches the gateway may choose among for a tenant that has no replica of its own. */
export function sharedReplicaCount(
  { models }: Config,
  model: string,
  doctor: DoctorReport | undefined,
): number {
  const entry = models[model];
  const addresses = entry && "urls" in entry ? entry.urls : [];
  const prefillers = addresses.filter(({ prefill }) => prefill);
  // Only doctor knows of a server's ranks, and of a DNS name's addresses.
  const found = doctor?.models
    .find(({ name }) => name === model)
    ?.replicas.filter(({ reachable }) => reachable);
  const sharedCount = (found ?? addresses).filter(({ pool }) => pool === undefined).length;
  return Math.max(1, sharedCount - prefillers.filter(({ pool }) => pool === undefined).length);
}
