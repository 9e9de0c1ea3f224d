import { randomInt } from "node:crypto";
import { credential } from "../../proto/config/fields.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { SERVER_URL_FORMS, serverRootOf } from "../../proto/input/server-url.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import { extraBodyOf } from "../extra-body.ts";
import { type AuditSettings, DEFAULT_MARGIN, type ExperimentName, type Sender } from "./plan.ts";

export interface AuditFlags {
  readonly from?: string;
  readonly url?: string;
  readonly model?: string;
  readonly victimKey?: string;
  readonly probeKey?: readonly string[];
  readonly probeName?: readonly string[];
  readonly samples: number;
  readonly margin?: number;
  readonly alpha?: number;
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
  readonly extraBody?: string;
  readonly dryRun?: boolean;
  readonly json?: boolean;
  readonly out?: string;
}

/** The settings of a live audit. No error here repeats a key. */
export function settingsOf(flags: AuditFlags, env: NodeJS.ProcessEnv = process.env): AuditSettings {
  const { url, model, samples, promptTokens, outputTokens, experimentSamples, floodTokens } = flags;
  if (url === undefined || model === undefined)
    throw new InputError("give --url and --model, or --from with saved samples");
  if (serverRootOf(url) === undefined) throw new InputError(`--url must be ${SERVER_URL_FORMS}`);
  const victimKey = flags.victimKey ?? env.KVFENCE_VICTIM_KEY;
  if (!victimKey) throw new InputError("give --victim-key, or set KVFENCE_VICTIM_KEY");

  return {
    url,
    model,
    victim: senderOf("the victim", victimKey),
    probes: probesOf(
      flags.probeKey ?? env.KVFENCE_PROBE_KEYS?.match(/[^\s,]+/g) ?? [],
      flags.probeName ?? [],
    ),
    samples,
    margin: flags.margin ?? DEFAULT_MARGIN,
    alpha: flags.alpha,
    seed: flags.seed ?? randomInt(2 ** 31),
    promptTokens,
    outputTokens,
    publicPrompt:
      flags.publicPrompt === undefined ? undefined : readPublicPrompt(flags.publicPrompt),
    isStreamed: flags.stream,
    expectsPadding: flags.expectPadded ?? false,
    replicas: flags.replicas ?? 1,
    experiments: [...new Set(flags.experiment)],
    experimentSamples,
    floodTokens,
    extraBody: extraBodyOf(flags.extraBody),
  };
}

function probesOf(keys: readonly string[], names: readonly string[]): Sender[] {
  if (keys.length === 0) throw new InputError("give --probe-key, or set KVFENCE_PROBE_KEYS");
  const probes = keys.map((key, index) => senderOf(names[index] ?? `probe ${index + 1}`, key));
  if (names.length > keys.length || new Set(probes.map(({ name }) => name)).size < probes.length) {
    throw new InputError("--probe-name takes one different name for each probe key");
  }
  return probes;
}

function senderOf(name: string, given: string): Sender {
  const key = credential.safeParse(given.trim()).data;
  if (key === undefined)
    throw new InputError(`the key of ${name} is empty, or has a space or a non-ASCII character`);
  return { name, key };
}

function readPublicPrompt(path: string): string {
  const text = readTextFile(path).replace(/\r\n?/g, "\n").trimEnd();
  if (text === "") throw new InputError(`${path}: the file is empty`);
  return text;
}
