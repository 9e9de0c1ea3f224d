import type { ChoiceFlags } from "./choices.ts";
import type { Figures } from "./figures.ts";
import type { Hardware } from "./hardware.ts";

/** By their paths in the chart's values.yaml. */
export type HelmValues = Readonly<Record<string, number>>;

/** What deploys vLLM with the plugin as it was priced. Nothing if no fleet of those was sized. */
export function helmValuesOf(
  choices: readonly (Figures & { readonly name: string })[],
  { engine, host }: Hardware,
  { keptShare }: ChoiceFlags,
): HelmValues | undefined {
  const plugin = choices.find(({ name }) => name === "plugin");
  if (engine !== "vllm" || !plugin?.replicasAtPeak) return undefined;
  return {
    "engine.replicas": plugin.replicasAtPeak,
    "engine.plugin.keptShare": keptShare,
    ...(host && plugin.hostHitRatio
      ? { "engine.hostCacheGib": Math.ceil(host.bytes / 2 ** 30) }
      : {}),
  };
}
