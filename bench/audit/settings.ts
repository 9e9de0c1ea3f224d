import { createHash, randomInt } from "node:crypto";
import { readFileSync } from "node:fs";
import { loadConfig } from "../../proto/config/load.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { SERVER_URL_FORMS, serverRootOf } from "../../proto/input/server-url.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import type { ApiName } from "../client-apis.ts";
import { extraBodyOf } from "../extra-body.ts";
import {
  type AuditSettings,
  DEFAULT_MARGIN,
  DEFAULT_QUEUE_DEPTH,
  DEFAULT_STREAM_TOKENS,
  type ExperimentName,
  usesStream,
} from "./plan.ts";
import { promisedBoundaries } from "./promised-boundaries.ts";
import { OWN_ROUTES, type SecretPlace } from "./secret-places.ts";
import { probesOf, type SenderFlags, victimOf } from "./senders.ts";

export interface LiveFlags extends SenderFlags {
  readonly url?: string;
  readonly model?: string;
  readonly config?: string;
  readonly api?: ApiName;
  readonly secretIn?: SecretPlace;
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
  readonly replicas?: number;
  readonly experiment?: readonly ExperimentName[];
  readonly experimentSamples: number;
  readonly floodTokens: number;
  readonly streamTokens?: number;
  readonly queueDepth?: number;
  readonly extraBody?: string;
}

type Subject = Pick<AuditSettings, "model" | "victim" | "probes" | "expectsPadding" | "config">;

const NO_TARGET = "give --url and --model, or --from with saved samples";

/** The settings of a live audit. No error here repeats a key. */
export function settingsOf(given: LiveFlags, env: NodeJS.ProcessEnv = process.env): AuditSettings {
  const flags = {
    ...given,
    victimKey: given.victimKey ?? env.KVFENCE_VICTIM_KEY,
    probeKey: given.probeKey ?? env.KVFENCE_PROBE_KEYS?.match(/[^\s,]+/g) ?? [],
  };
  const { url, samples, promptTokens, outputTokens, experimentSamples, floodTokens } = flags;
  const { replicas = 1, api = "chat" } = flags;
  if (url === undefined) throw new InputError(NO_TARGET);
  if (serverRootOf(url) === undefined) throw new InputError(`--url must be ${SERVER_URL_FORMS}`);
  // Balancers often follow the first user message, so that must be the part that varies.
  const { secretIn = replicas > 1 ? "system" : "user" } = flags;
  checkPlace(secretIn, flags);

  return {
    url,
    ...(flags.config === undefined
      ? givenSubject(flags)
      : configuredSubject(flags.config, flags, env)),
    api,
    secretIn,
    samples,
    margin: flags.margin ?? DEFAULT_MARGIN,
    alpha: flags.alpha,
    stopsEarly: flags.earlyStop ?? true,
    seed: flags.seed ?? randomInt(2 ** 31),
    promptTokens,
    outputTokens,
    publicPrompt:
      flags.publicPrompt === undefined ? undefined : readPublicPrompt(flags.publicPrompt),
    isStreamed: flags.stream && OWN_ROUTES[secretIn] !== "embeddings",
    replicas,
    experiments: [...new Set(flags.experiment)],
    experimentSamples,
    floodTokens,
    streamTokens: flags.streamTokens ?? DEFAULT_STREAM_TOKENS,
    queueDepth: flags.queueDepth ?? DEFAULT_QUEUE_DEPTH,
    extraBody: extraBodyOf(flags.extraBody),
  };
}

function checkPlace(secretIn: SecretPlace, { api, experiment = [] }: LiveFlags): void {
  const route = OWN_ROUTES[secretIn];
  if (route && api)
    throw new InputError(`--secret-in ${secretIn} goes to /v1/${route}, so leave out --api`);
  const streamed = experiment.find(usesStream);
  if (route === "embeddings" && streamed)
    throw new InputError(`--experiment ${streamed} needs a stream, which embeddings do not have`);
}

function givenSubject(flags: LiveFlags): Subject {
  const { model, expectPadded = false } = flags;
  if (model === undefined) throw new InputError(NO_TARGET);
  const victim = victimOf(flags);
  return { model, victim, probes: probesOf(flags, victim), expectsPadding: expectPadded };
}

function configuredSubject(path: string, flags: LiveFlags, env: NodeJS.ProcessEnv): Subject {
  const config = loadConfig(path, env);
  const names = Object.keys(config.models);
  const model = flags.model ?? (names.length === 1 ? names[0] : undefined);
  if (model === undefined || !names.includes(model))
    throw new InputError(`choose a model with --model: ${names.join(", ")}`);
  const { victim, probes, isPadded, untested } = promisedBoundaries(config, model, flags);
  const sha256 = createHash("sha256").update(readFileSync(path)).digest("hex");
  const expectsPadding = flags.expectPadded ?? isPadded;
  return { model, victim, probes, expectsPadding, config: { sha256, untested } };
}

function readPublicPrompt(path: string): string {
  const text = readTextFile(path).replace(/\r\n?/g, "\n").trimEnd();
  if (text === "") throw new InputError(`${path}: the file is empty`);
  return text;
}
