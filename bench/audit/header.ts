import { createRequire } from "node:module";
import { isDeepStrictEqual } from "node:util";
import { InputError } from "../../proto/input/input-error.ts";
import { serverRootOf } from "../../proto/input/server-url.ts";
import {
  type AuditSettings,
  comparisonsOf,
  isPaddingExperiment,
  type Sender,
  usesStream,
} from "./plan.ts";
import {
  type Comparison,
  type Header,
  headerSchema,
  type Identity,
  SAMPLES_FORMAT,
  SAMPLES_VERSION,
  type Samples,
} from "./samples.ts";
import { Schedule } from "./schedule.ts";
import { OWN_ROUTES } from "./secret-locations.ts";

/** What only the server can say. */
type Found = Pick<NonNullable<Header["record"]>, "server" | "scopes">;

export function headerOf(
  settings: AuditSettings,
  found: Found = {},
  comparisons: readonly Comparison[] = comparisonsOf(settings),
): Header {
  const { victim, probes, experiments, config } = settings;
  // Parsing drops the settings that a header does not have, such as the keys.
  return headerSchema.parse({
    ...settings,
    format: SAMPLES_FORMAT,
    version: SAMPLES_VERSION,
    url: serverRootOf(settings.url),
    api: OWN_ROUTES[settings.secretIn] ? undefined : settings.api,
    startedAt: new Date().toISOString(),
    floodTokens: experiments.includes("eviction") ? settings.floodTokens : undefined,
    queueDepth: experiments.includes("order") ? settings.queueDepth : undefined,
    streamTokens: experiments.some(usesStream) ? settings.streamTokens : undefined,
    hasPublicPrompt: settings.publicPrompt !== undefined,
    expectsDelay: settings.expectsDelay || undefined,
    timeUnit: "ms",
    record: {
      kvfenceVersion: createRequire(import.meta.url)("kvfence/package.json").version,
      nodeVersion: process.versions.node,
      ...found,
      configSha256: config?.sha256,
      identities: [victim, ...probes].map((sender) => identityOf(sender, settings)),
      untested: config?.untested ?? [],
      sharedPolicies: config?.sharedPolicies.length ? config.sharedPolicies : undefined,
    },
    comparisons,
  });
}

export function identityOf(sender: Sender, { victim, extraBody }: AuditSettings): Identity {
  const differing = (own: object = {}, victims: object = {}): string[] =>
    Object.keys({ ...own, ...victims }).filter(
      (name) => !isDeepStrictEqual(Reflect.get(own, name), Reflect.get(victims, name)),
    );
  return {
    name: sender.name,
    holder: sender.holder,
    bodyFields: Object.keys({ ...extraBody, ...sender.body }),
    headers: Object.keys(sender.headers ?? {}),
    differsIn: [
      ...(sender.key === victim.key ? [] : ["key"]),
      ...differing(sender.body, victim.body).map((name) => `field ${name}`),
      ...differing(sender.headers, victim.headers).map((name) => `header ${name}`),
    ],
  };
}

/** Trials can be pooled only if they were made in the same way. Their number and margin may change. */
export function checkResumable(earlier: Samples, settings: AuditSettings): void {
  const saved = earlier.header;
  if (saved.version === 1)
    throw new InputError("--resume: these samples are not paired; --from can still analyse them");
  // What padding needs may be added to samples that lack it.
  const shared = comparisonsOf(settings).filter(
    ({ kind }, index) => index < saved.comparisons.length || !isPaddingExperiment(kind),
  );
  const [before, now] = [factsOf(saved), factsOf(headerOf(settings, {}, shared))];
  const changed = Object.keys({ ...before, ...now }).filter(
    (name) => JSON.stringify(before[name]) !== JSON.stringify(now[name]),
  );
  if (changed.length > 0) {
    throw new InputError(
      `--resume: the saved run differs in ${changed.join(", ")}; give the same flags, apart from --samples, --experiment-samples and the margins`,
    );
  }

  // Each resumption makes a test stricter, so one that adds nothing could turn a leak into a pass.
  const header = { ...saved, comparisons: comparisonsOf(settings) };
  if (new Schedule({ ...earlier, header }, settings.stopsEarly).leftCount === 0) {
    throw new InputError(
      "--resume: no trial is left to run; raise --samples, or only analyse them with --from",
    );
  }
}

function factsOf(header: Header): Record<string, unknown> {
  const { version: _version, startedAt: _startedAt, seed: _seed, ...rest } = header;
  const { record, comparisons, ...settings } = rest;
  const loaded = comparisons.filter(({ kind }) => kind === "loaded");
  return {
    ...settings,
    config: record?.configSha256,
    identities: record?.identities,
    experiments: comparisons.flatMap(({ kind }) => (kind === "boundary" ? [] : kind)),
    loadUrl: loaded[0]?.loadUrl,
    loadKey: loaded.map(({ hasLoadKey }) => hasLoadKey),
  };
}
