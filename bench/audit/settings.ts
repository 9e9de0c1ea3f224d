import { createHash, randomInt } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { AUDIT_KEYS_FILE } from "../../proto/config/audit-keys.ts";
import type { Config } from "../../proto/config/config.ts";
import { loadConfig } from "../../proto/config/load.ts";
import { isHttpModel, pacesLanes } from "../../proto/config/models.ts";
import { formatAddress } from "../../proto/input/address.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { SERVER_URL_FORMS, serverRootOf } from "../../proto/input/server-url.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import type { ApiName } from "../client-apis.ts";
import { extraBodyOf } from "../extra-body.ts";
import { MIN_TRIALS } from "./judge.ts";
import {
  type AuditSettings,
  DEFAULT_MARGIN,
  DEFAULT_QUEUE_DEPTH,
  DEFAULT_STREAM_TOKENS,
  type ExperimentName,
  PADDING_EXPERIMENTS,
  usesStream,
} from "./plan.ts";
import { promisedBoundaries } from "./promised-boundaries.ts";
import { hasStreams, isRegistered, OWN_ROUTES, type SecretLocation } from "./secret-locations.ts";
import { keyOf, LOAD_NAME, probesOf, type SenderFlags, victimOf } from "./senders.ts";

export interface LiveFlags extends SenderFlags {
  readonly url?: string;
  readonly model?: string;
  readonly config?: string;
  readonly beforeAfter?: boolean;
  readonly api?: ApiName;
  readonly secretIn?: SecretLocation;
  readonly samples: number;
  readonly margin?: number;
  readonly alpha?: number;
  readonly earlyStop?: boolean;
  readonly seed?: number;
  readonly promptTokens: number;
  readonly outputTokens: number;
  readonly publicPrompt?: string;
  readonly stream: boolean;
  readonly expectPadded?: boolean;
  readonly expectDelayed?: boolean;
  readonly replicas?: number;
  readonly experiment?: readonly ExperimentName[];
  readonly onlyExperiments?: boolean;
  readonly experimentSamples?: number;
  readonly experimentMargin?: number;
  readonly loadTokens?: number;
  readonly loadUrl?: string;
  readonly loadKey?: string;
  readonly floodTokens: number;
  readonly streamTokens?: number;
  readonly queueDepth?: number;
  readonly extraBody?: string;
}

type Subject = Pick<
  AuditSettings,
  "url" | "model" | "victim" | "probes" | "expectsPadding" | "expectsDelay" | "config"
>;

/** Where to reach a gateway that listens on every address. */
const LOOPBACKS: Readonly<Record<string, string>> = { "0.0.0.0": "127.0.0.1", "::": "::1" };

const NO_TARGET = "give --url and --model, or --config, or --from with saved samples";

/** The settings of a live audit. No error here repeats a key. */
export function settingsOf(given: LiveFlags, env: NodeJS.ProcessEnv = process.env): AuditSettings {
  const flags = {
    ...given,
    victimKey: given.victimKey ?? env.KVFENCE_VICTIM_KEY,
    probeKey: given.probeKey ?? env.KVFENCE_PROBE_KEYS?.match(/[^\s,]+/g) ?? [],
  };
  const { url, samples, promptTokens, outputTokens, experimentSamples, floodTokens } = flags;
  const { replicas = 1, api = "chat" } = flags;
  if (url !== undefined && serverRootOf(url) === undefined)
    throw new InputError(`--url must be ${SERVER_URL_FORMS}`);
  // Balancers often follow the first user message, so that must be the part that varies.
  const { secretIn = replicas > 1 ? "system" : "user" } = flags;
  checkLocation(secretIn, flags);
  const subject =
    flags.config === undefined ? givenSubject(flags) : configuredSubject(flags.config, flags, env);
  const experiments = experimentsOf(flags, subject.expectsPadding);

  return {
    ...subject,
    api,
    secretIn,
    samples: flags.onlyExperiments ? MIN_TRIALS : samples,
    margin: flags.margin ?? DEFAULT_MARGIN,
    alpha: flags.alpha,
    stopsEarly: flags.earlyStop ?? true,
    seed: flags.seed ?? randomInt(2 ** 31),
    promptTokens,
    outputTokens,
    publicPrompt:
      flags.publicPrompt === undefined ? undefined : readPublicPrompt(flags.publicPrompt),
    isStreamed: flags.stream && hasStreams(secretIn),
    replicas,
    experiments,
    experimentSamples: experimentSamples ?? (flags.onlyExperiments ? samples : undefined),
    experimentMargin: flags.experimentMargin,
    ...loadOf(flags, experiments, env),
    floodTokens,
    streamTokens: flags.streamTokens ?? DEFAULT_STREAM_TOKENS,
    queueDepth: flags.queueDepth ?? DEFAULT_QUEUE_DEPTH,
    extraBody: extraBodyOf(flags.extraBody),
  };
}

function experimentsOf(flags: LiveFlags, expectsPadding: boolean): ExperimentName[] {
  const { experiment = [], onlyExperiments } = flags;
  if (onlyExperiments && experiment.length === 0)
    throw new InputError("--only-experiments needs --experiment, to say which");
  const needed = expectsPadding && !onlyExperiments ? PADDING_EXPERIMENTS : [];
  return [...new Set([...experiment, ...needed])];
}

function loadOf(
  { loadTokens, loadUrl, loadKey }: LiveFlags,
  experiments: readonly ExperimentName[],
  env: NodeJS.ProcessEnv,
): Pick<AuditSettings, "loadTokens" | "loadUrl" | "loadKey"> {
  if (!experiments.includes("loaded")) {
    if ((loadTokens ?? loadUrl ?? loadKey) === undefined) return {};
    throw new InputError("--load-tokens, --load-url and --load-key need --experiment loaded");
  }
  const root = loadUrl === undefined ? undefined : serverRootOf(loadUrl);
  if (loadUrl !== undefined && root === undefined)
    throw new InputError(`--load-url must be ${SERVER_URL_FORMS}`);
  const key = loadKey ?? (env.KVFENCE_LOAD_KEY || undefined);
  return {
    loadTokens,
    loadUrl: root,
    loadKey: key === undefined ? undefined : keyOf(LOAD_NAME, key),
  };
}

function checkLocation(secretIn: SecretLocation, flags: LiveFlags): void {
  const { api, experiment = [], replicas = 1 } = flags;
  const route = OWN_ROUTES[secretIn];
  if (route && api)
    throw new InputError(`--secret-in ${secretIn} goes to /v1/${route}, so leave out --api`);
  const streamed = experiment.find(usesStream);
  if (!hasStreams(secretIn) && streamed)
    throw new InputError(`--experiment ${streamed} needs a stream, which ${route} do not have`);
  if (isRegistered(secretIn) && (experiment.length > 0 || replicas > 1)) {
    throw new InputError(
      `--secret-in ${secretIn} takes no --experiment, and no --replicas, since a prefix is on them all`,
    );
  }
}

function givenSubject(flags: LiveFlags): Subject {
  const { url, model, expectPadded: expectsPadding = false, expectDelayed: expectsDelay } = flags;
  if (url === undefined || model === undefined) throw new InputError(NO_TARGET);
  const victim = victimOf(flags);
  return { url, model, victim, probes: probesOf(flags, victim), expectsPadding, expectsDelay };
}

function configuredSubject(path: string, flags: LiveFlags, env: NodeJS.ProcessEnv): Subject {
  const config = loadConfig(path, env);
  const names = Object.keys(config.models);
  const model = flags.model ?? defaultModelOf(config, flags);
  if (model === undefined || !names.includes(model))
    throw new InputError(`choose a model with --model: ${names.join(", ")}`);
  const promised = promisedBoundaries(config, model, flags, storedKeysBeside(path));
  const { victim, probes, isPadded, untested, sharedPolicies } = promised;
  const sha256 = createHash("sha256").update(readFileSync(path)).digest("hex");
  const entry = config.models[model];
  return {
    url: flags.url ?? gatewayUrlOf(config),
    model,
    victim,
    probes,
    expectsPadding: flags.expectPadded ?? isPadded,
    // The worker's lanes slow the engine itself. On other engines, the gateway holds the replies.
    expectsDelay: flags.expectDelayed ?? (entry !== undefined && pacesLanes(entry)),
    config: { sha256, untested, sharedPolicies },
  };
}

function defaultModelOf({ models }: Config, { beforeAfter }: LiveFlags): string | undefined {
  const entries = Object.entries(models);
  if (entries.length === 1) return entries[0]?.[0];
  if (!beforeAfter) return undefined;
  return entries.find(([, entry]) => !isHttpModel(entry) || entry.task === "generate")?.[0];
}

function storedKeysBeside(configPath: string): string[] {
  const path = join(dirname(configPath), AUDIT_KEYS_FILE);
  const lines = existsSync(path) ? readTextFile(path).split(/[\r\n]+/) : [];
  return lines.map((line) => line.trim()).filter((line) => line !== "" && !line.startsWith("#"));
}

function gatewayUrlOf({ listen, tls }: Config): string {
  if (tls !== undefined || listen.port === 0)
    throw new InputError("give --url, since a config with `tls` or port 0 does not tell it");
  return `http://${formatAddress({ ...listen, host: LOOPBACKS[listen.host] ?? listen.host })}`;
}

function readPublicPrompt(path: string): string {
  const text = readTextFile(path).replace(/\r\n?/g, "\n").trimEnd();
  if (text === "") throw new InputError(`${path}: the file is empty`);
  return text;
}
