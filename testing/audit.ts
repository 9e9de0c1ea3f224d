import { analyse } from "../bench/audit/analysis.ts";
import { settingsOf } from "../bench/audit/flags.ts";
import { collectSamples } from "../bench/audit/run.ts";
import { keyOf } from "./gateway.ts";

/** A short audit of Alice by Bob. Its margin is too wide to be a finding, but a leak cannot pass it. */
export async function quickAudit(url, flags = {}, changes = {}) {
  const defaults = {
    model: "m",
    victimKey: keyOf("alice"),
    probeKey: [keyOf("bob")],
    samples: 30,
    margin: 0.45,
  };
  const sizes = {
    promptTokens: 400,
    outputTokens: 3,
    stream: true,
    experimentSamples: 15,
    floodTokens: 2400,
    seed: 1,
  };
  const settings = { ...settingsOf({ url, ...defaults, ...sizes, ...flags }), ...changes };
  return analyse(await collectSamples(settings, new AbortController().signal));
}

export const leaksIn = ({ observables }) =>
  observables.filter(({ isLeak }) => isLeak).map(({ name }) => name);
