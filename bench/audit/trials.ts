import type { AuditClient } from "./client.ts";
import { repliesEqual } from "./experiments/content.ts";
import { primeAndProbe, removal } from "./experiments/eviction.ts";
import { frameSize } from "./experiments/frames.ts";
import { loadedGuess } from "./experiments/loaded.ts";
import { finishingOrder } from "./experiments/order.ts";
import { bystander, contention } from "./experiments/streams.ts";
import type { Arm, Comparison, Outcome } from "./samples.ts";

/** One trial. In a control, the victim stands in for the probe. */
export async function runTrial(
  client: AuditClient,
  comparison: Comparison,
  arm: Arm,
): Promise<Outcome> {
  const { kind, boundary, isControl = kind === "control", question = "activity" } = comparison;
  const { victim, probes, promptTokens } = client.settings;
  const probe = (!isControl && probes.find(({ name }) => name === boundary)) || victim;
  if (kind === "eviction-remove") return { values: await removal(client, probe, arm) };
  if (kind === "eviction-reveal") return { values: await primeAndProbe(client, probe, arm) };
  if (kind === "bystander") return bystander(client, probe, question, arm);
  if (kind === "frames") return frameSize(client, arm, isControl);
  if (comparison.load) return { values: await loadedGuess(client, probe, comparison.load, arm) };
  if (comparison.signal) return repliesEqual(client, probe, comparison.signal, arm);

  const { sharedTokens = promptTokens } = comparison;
  const secret = client.text();
  // Made in both arms, so that the client's own work before a probe is the same too.
  const guesses = {
    hit: client.partlyRight(secret, sharedTokens),
    miss: client.partlyRight(client.text(), sharedTokens),
  };
  const spread = await client.plant(secret);
  if (kind === "contention") return contention(client, probe, guesses[arm]);
  if (kind === "order") return { values: await finishingOrder(client, probe, guesses[arm]) };
  const values = await client.send(probe, guesses[arm]);
  return { values, spread: isControl && spread.length > 1 ? spread : undefined };
}
