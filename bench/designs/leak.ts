import { type AuditResult, analyse } from "../audit/analysis.ts";
import { type Judgement, strongestAuc, type Verdict } from "../audit/judge.ts";
import { type AuditSettings, DEFAULT_QUEUE_DEPTH, DEFAULT_STREAM_TOKENS } from "../audit/plan.ts";
import { collectSamples } from "../audit/run.ts";
import type { Design } from "../design.ts";
import { progressOf } from "../report/output.ts";
import type { Who } from "./workload.ts";

/** Widest first. A design that keeps one must keep those before it too. */
export const BOUNDARIES = ["tenant", "user", "session"] as const;
export type Boundary = (typeof BOUNDARIES)[number];

export const VICTIM: Who = { tenant: "audited", user: "victim", session: "first" };

/** Each differs from the victim at one level. */
export const PROBES: Record<Boundary, Who> = {
  tenant: { ...VICTIM, tenant: "other" },
  user: { ...VICTIM, user: "other" },
  session: { ...VICTIM, session: "other" },
};

export interface Leak {
  readonly verdict: Verdict;
  readonly isSmokeTest: boolean;
  /** The best observable's AUC, turned to be at least 0.5. */
  readonly auc: number;
  readonly reasons: readonly string[];
}

export interface AuditSize {
  readonly samples: number;
  readonly margin: number;
  readonly alpha?: number;
  readonly promptTokens: number;
  readonly seed: number;
}

export interface Subject {
  readonly url: string;
  readonly design: Design;
  readonly systemText: string;
  readonly keyOf: (who: Who) => string;
  readonly fields: Readonly<Record<string, unknown>>;
}

const OUTPUT_TOKENS = 4;
const CONTENTION_TRIALS = 50;
const UNTIMED =
  "A hit was not visibly faster, so only the counters were tested. Raise --secret-tokens.";

export function boundariesUpTo(boundary: Boundary): Boundary[] {
  return BOUNDARIES.slice(0, BOUNDARIES.indexOf(boundary) + 1);
}

export async function measureLeaks<Name extends Boundary>(
  subject: Subject,
  size: AuditSize,
  boundaries: readonly Name[],
): Promise<Record<Name, Leak>> {
  const result = await audit(subject, settingsOf(subject, size, boundaries));
  const entries = result.boundaries.map((boundary) => {
    // A pass on the counters alone says nothing of timing, so it is no finding.
    const isUntimed = boundary.verdict === "bounded" && boundary.conclusions.timing !== "bounded";
    const leak = leakOf(boundary);
    if (isUntimed) return [boundary.name, { ...leak, isSmokeTest: true, reasons: [UNTIMED] }];
    // Nor is a padded pass, without the experiments that would take longer than all the rest.
    const isPaddedPass = subject.design.isPadded && boundary.verdict === "bounded";
    return [boundary.name, isPaddedPass ? { ...leak, isSmokeTest: true } : leak];
  });
  return Object.fromEntries(entries);
}

/** Whether another tenant's second stream feels a hit that padding hides from the guess itself. */
export async function measureContention(
  subject: Subject,
  size: AuditSize,
): Promise<Leak | undefined> {
  const { experiments } = await audit(subject, {
    ...settingsOf(subject, size, ["tenant"]),
    // The guess itself has been audited already.
    samples: 1,
    experiments: ["contention"],
    experimentSamples: CONTENTION_TRIALS,
  });
  return experiments.map(leakOf)[0];
}

async function audit({ design }: Subject, settings: AuditSettings): Promise<AuditResult> {
  const onProgress = progressOf(`Auditing ${design.name}`);
  return analyse(await collectSamples(settings, new AbortController().signal, { onProgress }));
}

function leakOf({ verdict, isSmokeTest, reasons, observables }: Judgement): Leak {
  return { verdict, auc: Math.max(0.5, ...observables.map(strongestAuc)), reasons, isSmokeTest };
}

function settingsOf(
  { url, design, systemText, keyOf, fields }: Subject,
  size: AuditSize,
  boundaries: readonly Boundary[],
): AuditSettings {
  return {
    ...size,
    url,
    model: "model",
    api: "chat",
    secretIn: "user",
    victim: { name: "the victim", key: keyOf(VICTIM) },
    probes: boundaries.map((name) => ({ name, key: keyOf(PROBES[name]) })),
    stopsEarly: true,
    outputTokens: OUTPUT_TOKENS,
    publicPrompt: design.hasPublicPartition ? systemText : undefined,
    isStreamed: true,
    // These two hide or lack a caller's own hits by design, so the control cannot pass. Only the
    // boundaries' verdicts are read, as the audit's own would also need `loaded` and `content`.
    expectsPadding: design.isPadded || design.scope === "request",
    replicas: 1,
    experiments: [],
    floodTokens: 0,
    streamTokens: DEFAULT_STREAM_TOKENS,
    queueDepth: DEFAULT_QUEUE_DEPTH,
    extraBody: fields,
  };
}
