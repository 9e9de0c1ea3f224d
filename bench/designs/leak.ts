import { analyse } from "../audit/analysis.ts";
import type { Verdict } from "../audit/judge.ts";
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

/** Audits one design across all three boundaries. */
export async function measureLeaks(
  { url, design, systemText, keyOf, fields }: Subject,
  size: AuditSize,
): Promise<Record<Boundary, Leak>> {
  const settings = {
    ...size,
    url,
    model: "model",
    victim: { name: "the victim", key: keyOf(VICTIM) },
    probes: BOUNDARIES.map((name) => ({ name, key: keyOf(PROBES[name]) })),
    outputTokens: OUTPUT_TOKENS,
    publicPrompt: design.hasPublicPartition ? systemText : undefined,
    isStreamed: true,
    // These two hide or lack a caller's own hits by design, so the control cannot pass.
    expectsPadding: design.isPadded || design.scope === "request",
    replicas: 1,
    experiments: [],
    experimentSamples: 0,
    floodTokens: 0,
    extraBody: fields,
  };
  const showProgress = progressOf(`Auditing ${design.name}`);
  const samples = await collectSamples(settings, new AbortController().signal, {
    onTrial: (_trial, doneCount, totalCount) => showProgress(doneCount, totalCount),
  });
  const entries = analyse(samples).boundaries.map(({ name, verdict, reasons, observables }) => {
    const auc = Math.max(0.5, ...observables.map((one) => Math.max(one.auc, 1 - one.auc)));
    return [name, { verdict, auc, reasons }];
  });
  return Object.fromEntries(entries);
}
