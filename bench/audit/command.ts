import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { basename, dirname } from "node:path";
import { InputError, systemCodeOf } from "../../proto/input/input-error.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { makeOutputFolder, writeReports } from "../report/output.ts";
import { analyse } from "./analysis.ts";
import { readDoctorReport } from "./doctor.ts";
import { liveRun, type Run, type RunFlags } from "./live-run.ts";
import { isPaddingExperiment } from "./plan.ts";
import { type Before, closingOf } from "./report/before.ts";
import { junitOf } from "./report/junit.ts";
import type { FileDigest } from "./report/record.ts";
import { summaryOf } from "./report/summary.ts";
import { checkEnoughToJudge, readSamples } from "./sample-reader.ts";
import type { Comparison, Samples } from "./samples.ts";

export interface AuditFlags extends RunFlags {
  readonly from?: string;
  readonly doctor?: string;
  readonly junit?: string;
  readonly out?: string;
}

const EXIT_STATUS = { bounded: 0, inconclusive: 3, leak: 4 };
const DOCTOR_FILE = "doctor.json";

/** `kvfence audit`. */
export async function runAudit(flags: AuditFlags): Promise<void> {
  const { from, resume, junit } = flags;
  const given = flags.doctor === undefined ? undefined : readDoctorReport(flags.doctor);
  // A bad path must not waste a run, and a run that fails must not leave an old pass behind.
  if (junit !== undefined && !flags.dryRun) writeJunit(junit, "");
  const out = flags.out ?? (from === undefined ? defaultFolder(resume) : undefined);
  const run: Run | undefined =
    from === undefined
      ? await liveRun(flags, out ?? ".", given)
      : { samples: savedSamples(from, flags), path: from, doctor: given };
  if (run === undefined) return;

  const { samples, doctor, bare } = run;
  const result = analyse(samples);
  const before: Before | undefined =
    bare && ("reason" in bare ? bare : { samples: bare.samples, result: analyse(bare.samples) });
  const beforeJson = before && ("reason" in before ? before : before.result);
  const json = JSON.stringify({ ...result, before: beforeJson }, null, 2);
  if (out !== undefined) {
    const doctorJson = before && `${JSON.stringify(doctor, null, 2)}\n`;
    const files = digestsOf(run, doctorJson);
    // Vega is loaded only now, since it takes longer than an analysis.
    const { pageOf } = await import("./report/page.ts");
    const { beforeAfterPageOf } = await import("./report/before-after-page.ts");
    writeReports(out, {
      "audit.html": await (before
        ? beforeAfterPageOf(before, { result, samples }, { doctor, files })
        : pageOf({ result, samples }, { doctor, files })),
      "audit.json": `${json}\n`,
      "audit.xml": junitOf(result),
      ...(doctorJson && { [DOCTOR_FILE]: doctorJson }),
    });
  }
  if (junit !== undefined) writeJunit(junit, junitOf(result));
  const closing = before && closingOf(before, result, doctor);
  console.log(flags.json ? json : `\n${summaryOf(result, closing)}`);
  process.exitCode = EXIT_STATUS[result.verdict];
}

function digestsOf({ path, bare }: Run, doctorJson: string | undefined): FileDigest[] {
  const paths = [path, bare && "samples" in bare ? bare.path : undefined];
  const digests = paths
    .filter((one) => one !== undefined)
    .map((one) => ({
      name: basename(one),
      sha256: createHash("sha256").update(readFileSync(one)).digest("hex"),
    }));
  return doctorJson ? [...digests, { name: DOCTOR_FILE, sha256: sha256Hex(doctorJson) }] : digests;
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
