import { loadConfig } from "../../proto/config/load.ts";
import { InputError, messageOf } from "../../proto/input/input-error.ts";
import { SERVER_URL_FORMS, serverRootOf } from "../../proto/input/server-url.ts";
import { formatNumber } from "../../proto/report/numbers.ts";
import { printable } from "../../proto/report/printable.ts";
import { stopRequested } from "../../proto/support/stop-signal.ts";
import { makeOutputFolder, progressOf } from "../report/output.ts";
import { bareAuditOf, type NotRun, sharedReplicaCount } from "./bare-engine.ts";
import { type DoctorReport, runDoctor } from "./doctor.ts";
import { checkResumable, identityOf } from "./header.ts";
import { metricsSourceOf } from "./load.ts";
import { type AuditSettings, isPaddingExperiment } from "./plan.ts";
import { sharingWords } from "./promised-boundaries.ts";
import { collectSamples } from "./run.ts";
import { readSamples } from "./sample-reader.ts";
import { SampleWriter } from "./sample-writer.ts";
import type { Samples } from "./samples.ts";
import { type LiveFlags, settingsOf } from "./settings.ts";
import { type Spend, spendOf } from "./spend.ts";

export interface RunFlags extends LiveFlags {
  readonly engineUrl?: string;
  readonly resume?: string;
  readonly dryRun?: boolean;
  readonly metricsUrl?: string;
  readonly json?: boolean;
}

interface Saved {
  readonly samples: Samples;
  /** Absent if the run was stopped before its first line. */
  readonly path?: string;
}

export interface Run extends Saved {
  readonly doctor?: DoctorReport;
  /** With `--before-after`. */
  readonly bare?: Saved | NotRun;
}

interface RunPlan {
  readonly settings: AuditSettings;
  readonly doctor?: DoctorReport;
  readonly bare?: AuditSettings | NotRun;
}

/** Sends an audit's requests, and saves its samples in `folder`. Nothing in a dry run. */
export async function liveRun(
  flags: RunFlags,
  folder: string,
  givenDoctor: DoctorReport | undefined,
): Promise<Run | undefined> {
  const plan = await planOf(flags, givenDoctor);
  const { settings, doctor, bare } = plan;
  const earlier = flags.resume === undefined ? undefined : readSamples(flags.resume);
  if (earlier) checkResumable(earlier, settings);
  const spend = announce(plan, earlier);
  if (flags.dryRun) {
    if (flags.json) console.log(JSON.stringify({ schemaVersion: 1, ...spend }));
    return undefined;
  }

  const interruption = new AbortController();
  void stopRequested().then(() => interruption.abort());
  const { signal } = interruption;
  const saved = await collectInto(folder, settings, flags, earlier, signal);
  // The bare engine comes last, so that what it is sent has no bearing on the gateway's verdict.
  return { ...saved, doctor, bare: bare && (await collectBare(folder, bare, signal)) };
}

async function planOf(flags: RunFlags, givenDoctor: DoctorReport | undefined): Promise<RunPlan> {
  const { config: path, beforeAfter, engineUrl } = flags;
  if (engineUrl !== undefined && !beforeAfter)
    throw new InputError("--engine-url needs --before-after");
  if (!beforeAfter) return { settings: settingsOf(flags), doctor: givenDoctor };
  if (path === undefined) throw new InputError("--before-after needs --config, to find the engine");
  if (engineUrl !== undefined && serverRootOf(engineUrl) === undefined)
    throw new InputError(`--engine-url must be ${SERVER_URL_FORMS}`);

  // Bad flags are refused here, ahead of doctor's probes.
  const { model } = settingsOf(flags);
  const config = loadConfig(path);
  const runsDoctor = givenDoctor === undefined && !flags.dryRun;
  if (runsDoctor) console.error("Running doctor. On a CPU this can take a minute.");
  const doctor = runsDoctor ? await runDoctor(path) : givenDoctor;
  const replicas = flags.replicas ?? sharedReplicaCount(config, model, doctor);
  const settings = settingsOf({ ...flags, replicas });
  return { settings, doctor, bare: bareAuditOf(config, settings, engineUrl) };
}

function announce({ settings, bare }: RunPlan, earlier: Samples | undefined): Spend {
  const spends = [spendOf(settings, earlier), ...(bare && "url" in bare ? [spendOf(bare)] : [])];
  const sumOf = (part: keyof Spend): number => spends.reduce((sum, one) => sum + one[part], 0);
  const spend = {
    requests: sumOf("requests"),
    promptTokens: sumOf("promptTokens"),
    outputTokens: sumOf("outputTokens"),
  };
  for (const notice of noticesOf(settings)) console.error(printable(notice));
  if (bare)
    console.error(printable("url" in bare ? `The bare engine is ${bare.url}.` : bare.reason));
  console.error(
    `This audit sends ${settings.experiments.some(isPaddingExperiment) ? "up to " : ""}${formatNumber(spend.requests)} requests, with about ${formatNumber(spend.promptTokens)} ` +
      `prompt tokens and up to ${formatNumber(spend.outputTokens)} output tokens.` +
      (settings.stopsEarly ? " A clear leak takes fewer." : ""),
  );
  return spend;
}

function noticesOf(settings: AuditSettings): string[] {
  const { probes, config } = settings;
  const twins = probes.filter((probe) => identityOf(probe, settings).differsIn.length === 0);
  return [
    ...twins.map(
      ({ name }) =>
        `The key of ${name} is the victim's own, so any cache will show as a leak for it.`,
    ),
    ...(config ? [`Testing the boundaries to ${probes.map(({ name }) => name).join(", ")}.`] : []),
    ...(config?.sharedPolicies ?? []).map(sharingWords),
    ...(config?.untested ?? []).map((gap) => `Not tested: ${gap}`),
  ];
}

async function collectInto(
  folder: string,
  settings: AuditSettings,
  { resume, metricsUrl: url }: RunFlags,
  earlier: Samples | undefined,
  signal: AbortSignal,
): Promise<Saved> {
  let writer: SampleWriter | undefined;
  function openWriter(): SampleWriter {
    makeOutputFolder(folder);
    const opened = resume === undefined ? SampleWriter.create(folder) : SampleWriter.resume(resume);
    console.error(`Samples are saved to ${opened.path} as they arrive. Ctrl-C stops and reports.`);
    return opened;
  }
  try {
    const samples = await collectSamples(settings, signal, {
      earlier,
      metrics:
        url === undefined ? undefined : metricsSourceOf(url, process.env.KVFENCE_METRICS_KEY),
      onLine(line) {
        writer ??= openWriter();
        writer.add(line);
      },
      onSearch: (boundary) =>
        console.error(printable(`Searching for the load that tells ${boundary} most.`)),
      onProgress: progressOf("Trials"),
    });
    return { samples, path: writer?.path ?? resume };
  } catch (error) {
    if (writer === undefined || error instanceof InputError) throw error;
    throw new Error(`${messageOf(error)}. Continue with --resume ${writer.path}`);
  } finally {
    writer?.close();
  }
}

/** An engine may rightly refuse all but the gateway, so no failure here fails the audit. */
async function collectBare(
  folder: string,
  bare: AuditSettings | NotRun,
  signal: AbortSignal,
): Promise<Saved | NotRun> {
  if ("reason" in bare) return bare;
  let writer: SampleWriter | undefined;
  try {
    const samples = await collectSamples(bare, signal, {
      onLine(line) {
        writer ??= SampleWriter.create(folder, "before");
        writer.add(line);
      },
      onProgress: progressOf("Trials on the bare engine"),
    });
    if (samples.trials.length > 0) return { samples, path: writer?.path };
    return { reason: "The audit was stopped before it came to the bare engine." };
  } catch (error) {
    return { reason: `The bare engine did not serve the audit: ${messageOf(error)}.` };
  } finally {
    writer?.close();
  }
}
