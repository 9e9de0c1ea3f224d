import { analyse } from "../bench/audit/analysis.ts";
import { collectSamples } from "../bench/audit/run.ts";
import { settingsOf } from "../bench/audit/settings.ts";
import { keyOf } from "./gateway.ts";

/**
 * A short audit of Alice by Bob. Its margin is too wide to be a finding, but a leak cannot pass it.
 * Chance alone accuses an honest server once in 100,000 audits. With 30 trials an arm it leaves one
 * unsettled about as seldom, so a test that expects `bounded` must not ask for fewer.
 */
export async function quickAudit(url, flags = {}, changes = {}) {
  const defaults = {
    model: "m",
    victimKey: keyOf("alice"),
    probeKey: [keyOf("bob")],
    samples: 30,
    margin: 0.45,
    alpha: 1e-5,
  };
  const sizes = {
    promptTokens: 400,
    outputTokens: 3,
    stream: true,
    experimentSamples: 30,
    floodTokens: 2400,
    seed: 1,
  };
  const settings = { ...settingsOf({ url, ...defaults, ...sizes, ...flags }), ...changes };
  const samples = await collectSamples(settings, new AbortController().signal);
  const { header } = samples;
  // An experiment's own margin narrows as trials are added, so more would not settle it more surely.
  const comparisons = header.comparisons.map((one) => ({ ...one, margin: settings.margin }));
  return analyse({ ...samples, header: { ...header, comparisons } });
}

/** With the control waived and no experiment, so it gives only the verdict on a guess sent alone. */
export async function auditOfLoneGuess(url, flags = {}, changes = {}) {
  const waived = { ...changes, experiments: [] };
  const result = await quickAudit(url, { ...flags, expectPadded: true }, waived);
  return { ...result.boundaries[0], control: result.control };
}

export const leaksIn = ({ observables }) =>
  observables.filter(({ isLeak }) => isLeak).map(({ name }) => name);
