import { InputError, messageOf } from "../../proto/input/input-error.ts";
import { stopRequested } from "../../proto/support/stop-signal.ts";
import { formatNumber } from "../report/numbers.ts";
import { makeOutputFolder, progressOf, writeReports } from "../report/output.ts";
import { analyse } from "./analysis.ts";
import { type AuditFlags, settingsOf } from "./flags.ts";
import { type AuditSettings, spendOf } from "./plan.ts";
import { collectSamples } from "./run.ts";
import { readSamples } from "./sample-reader.ts";
import { SampleWriter } from "./sample-writer.ts";
import type { Samples } from "./samples.ts";
import { summaryOf } from "./summary.ts";

const EXIT_STATUS = { bounded: 0, inconclusive: 3, leak: 4 };

/** `kvfence audit`. */
export async function runAudit(flags: AuditFlags): Promise<void> {
  let { out } = flags;
  let samples: Samples;
  if (flags.from !== undefined) {
    samples = withOverrides(readSamples(flags.from), flags);
  } else {
    const settings = settingsOf(flags);
    if (settings.probes.some(({ key }) => key === settings.victim.key)) {
      console.error("A probe key is the victim's own, so any cache will show as a leak for it.");
    }
    const { requests, promptTokens, outputTokens } = spendOf(settings);
    console.error(
      `This audit sends ${formatNumber(requests)} requests, with about ${formatNumber(promptTokens)} ` +
        `prompt tokens and up to ${formatNumber(outputTokens)} output tokens.`,
    );
    if (flags.dryRun) {
      if (flags.json)
        console.log(JSON.stringify({ schemaVersion: 1, requests, promptTokens, outputTokens }));
      return;
    }
    out ??= `kvfence-audit-${new Date().toISOString().slice(0, 19).replaceAll(":", "-")}`;
    samples = await collectInto(out, settings);
  }

  const result = analyse(samples);
  const json = JSON.stringify(result, null, 2);
  if (out !== undefined) {
    // Vega is loaded only now, since it takes longer than an analysis.
    const { pageOf } = await import("./page.ts");
    writeReports(out, { "audit.html": await pageOf(result, samples), "audit.json": `${json}\n` });
  }
  console.log(flags.json ? json : `\n${summaryOf(result)}`);
  process.exitCode = EXIT_STATUS[result.verdict];
}

async function collectInto(folder: string, settings: AuditSettings): Promise<Samples> {
  const interruption = new AbortController();
  void stopRequested().then(() => interruption.abort());
  const showProgress = progressOf("Trials");
  let writer: SampleWriter | undefined;
  try {
    return await collectSamples(settings, interruption.signal, {
      onStart(header) {
        makeOutputFolder(folder);
        writer = new SampleWriter(folder, header);
        console.error(
          `Samples are saved to ${writer.path} as they arrive. Ctrl-C stops and reports.`,
        );
      },
      onTrial(trial, doneCount, totalCount) {
        writer?.add(trial);
        showProgress(doneCount, totalCount);
      },
    });
  } catch (error) {
    if (writer === undefined || error instanceof InputError) throw error;
    throw new Error(`${messageOf(error)}. The samples so far are in ${writer.path}.`);
  } finally {
    writer?.close();
  }
}

/** Saved samples can be judged again under other assumptions. */
function withOverrides(
  { header, trials }: Samples,
  { margin, alpha, expectPadded, replicas }: AuditFlags,
): Samples {
  const comparisons = header.comparisons.map((comparison) =>
    comparison.kind === "boundary" && margin !== undefined ? { ...comparison, margin } : comparison,
  );
  const assumptions = {
    expectsPadding: expectPadded ?? header.expectsPadding,
    replicas: replicas ?? header.replicas,
    alpha: alpha ?? header.alpha,
  };
  return { header: { ...header, ...assumptions, comparisons }, trials };
}
