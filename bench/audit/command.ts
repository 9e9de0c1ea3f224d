import { writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { InputError, messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { formatNumber } from "../../proto/report/numbers.ts";
import { printable } from "../../proto/report/printable.ts";
import { stopRequested } from "../../proto/support/stop-signal.ts";
import { makeOutputFolder, progressOf, writeReports } from "../report/output.ts";
import { analyse } from "./analysis.ts";
import { checkResumable, identityOf } from "./header.ts";
import { metricsSourceOf } from "./load.ts";
import { type AuditSettings, isPaddingExperiment } from "./plan.ts";
import { readDoctorReport } from "./report/doctor.ts";
import { junitOf } from "./report/junit.ts";
import { summaryOf } from "./report/summary.ts";
import { collectSamples } from "./run.ts";
import { checkEnoughToJudge, readSamples } from "./sample-reader.ts";
import { SampleWriter } from "./sample-writer.ts";
import type { Comparison, Samples } from "./samples.ts";
import { type LiveFlags, settingsOf } from "./settings.ts";
import { spendOf } from "./spend.ts";

export interface AuditFlags extends LiveFlags {
  readonly from?: string;
  readonly resume?: string;
  readonly dryRun?: boolean;
  readonly metricsUrl?: string;
  readonly doctor?: string;
  readonly json?: boolean;
  readonly junit?: string;
  readonly out?: string;
}

const EXIT_STATUS = { bounded: 0, inconclusive: 3, leak: 4 };

/** `kvfence audit`. */
export async function runAudit(flags: AuditFlags): Promise<void> {
  const { from, resume, junit } = flags;
  const doctor = flags.doctor === undefined ? undefined : readDoctorReport(flags.doctor);
  // A bad path must not waste a run, and a run that fails must not leave an old pass behind.
  if (junit !== undefined && !flags.dryRun) writeJunit(junit, "");
  const out = flags.out ?? (from === undefined ? defaultFolder(resume) : undefined);
  const samples =
    from === undefined ? await liveSamples(flags, out ?? ".") : savedSamples(from, flags);
  if (samples === undefined) return;

  const result = analyse(samples);
  const json = JSON.stringify(result, null, 2);
  if (out !== undefined) {
    // Vega is loaded only now, since it takes longer than an analysis.
    const { pageOf } = await import("./report/page.ts");
    const page = await pageOf(result, samples, doctor);
    writeReports(out, {
      "audit.html": page,
      "audit.json": `${json}\n`,
      "audit.xml": junitOf(result),
    });
  }
  if (junit !== undefined) writeJunit(junit, junitOf(result));
  console.log(flags.json ? json : `\n${summaryOf(result)}`);
  process.exitCode = EXIT_STATUS[result.verdict];
}

function defaultFolder(resume: string | undefined): string {
  const now = new Date().toISOString().slice(0, 19).replaceAll(":", "-");
  return resume === undefined ? `kvfence-audit-${now}` : dirname(resume);
}

function writeJunit(path: string, xml: string): void {
  try {
    makeOutputFolder(dirname(path));
    writeFileSync(path, xml);
  } catch (error) {
    throw new InputError(
      `--junit: ${path} cannot be written (${systemCodeOf(error) ?? "no folder"})`,
    );
  }
}

/** Nothing in a dry run. */
async function liveSamples(flags: AuditFlags, folder: string): Promise<Samples | undefined> {
  const settings = settingsOf(flags);
  const earlier = flags.resume === undefined ? undefined : readSamples(flags.resume);
  if (earlier) checkResumable(earlier, settings);
  const spend = spendOf(settings, earlier);
  for (const notice of noticesOf(settings)) console.error(printable(notice));
  console.error(
    `This audit sends ${settings.experiments.some(isPaddingExperiment) ? "up to " : ""}${formatNumber(spend.requests)} requests, with about ${formatNumber(spend.promptTokens)} ` +
      `prompt tokens and up to ${formatNumber(spend.outputTokens)} output tokens.` +
      (settings.stopsEarly ? " A clear leak takes fewer." : ""),
  );
  if (!flags.dryRun) return collectInto(folder, settings, flags, earlier);
  if (flags.json) console.log(JSON.stringify({ schemaVersion: 1, ...spend }));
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
    ...(config?.untested ?? []).map((gap) => `Not tested: ${gap}`),
  ];
}

async function collectInto(
  folder: string,
  settings: AuditSettings,
  { resume, metricsUrl: url }: AuditFlags,
  earlier: Samples | undefined,
): Promise<Samples> {
  const interruption = new AbortController();
  void stopRequested().then(() => interruption.abort());
  let writer: SampleWriter | undefined;
  function openWriter(): SampleWriter {
    makeOutputFolder(folder);
    const opened = resume === undefined ? SampleWriter.create(folder) : SampleWriter.resume(resume);
    console.error(`Samples are saved to ${opened.path} as they arrive. Ctrl-C stops and reports.`);
    return opened;
  }
  try {
    return await collectSamples(settings, interruption.signal, {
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
  } catch (error) {
    if (writer === undefined || error instanceof InputError) throw error;
    throw new Error(`${messageOf(error)}. Continue with --resume ${writer.path}`);
  } finally {
    writer?.close();
  }
}

/** Saved samples can be judged again under other assumptions. */
function savedSamples(
  path: string,
  { margin, experimentMargin, alpha, expectPadded, replicas }: AuditFlags,
): Samples {
  const samples = readSamples(path);
  checkEnoughToJudge(path, samples);
  const { header } = samples;
  const expectsPadding = expectPadded ?? header.expectsPadding;
  function givenMarginOf({ kind }: Comparison): number | undefined {
    if (kind === "boundary" || kind === "control") return margin;
    return experimentMargin ?? (expectsPadding && isPaddingExperiment(kind) ? margin : undefined);
  }
  const comparisons = header.comparisons.map((comparison) => ({
    ...comparison,
    margin: givenMarginOf(comparison) ?? comparison.margin,
  }));
  const assumptions = {
    expectsPadding,
    replicas: replicas ?? header.replicas,
    alpha: alpha ?? header.alpha,
  };
  return { ...samples, header: { ...header, ...assumptions, comparisons } };
}
