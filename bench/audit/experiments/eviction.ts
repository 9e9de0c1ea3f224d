import type { AuditClient } from "../client.ts";
import { floodRequestCount, type Sender } from "../plan.ts";
import type { Arm, Values } from "../samples.ts";

/** Observes the victim's own repeat, with the probe's flood after its first request or before. */
export async function removal(client: AuditClient, probe: Sender, arm: Arm): Promise<Values> {
  const secret = client.text();
  if (arm === "hit") await client.plant(secret);
  await sendAll(client, probe, floodTexts(client));
  if (arm === "miss") await client.plant(secret);
  // So that both arms end just after a request of the probe's.
  await client.send(probe, client.text(1));
  return client.send(client.settings.victim, secret);
}

/** The probe fills the cache, the victim sends or has already, and the probe sees what is left. */
export async function primeAndProbe(client: AuditClient, probe: Sender, arm: Arm): Promise<Values> {
  const secret = client.text();
  const texts = floodTexts(client);
  if (arm === "miss") await client.plant(secret);
  await sendAll(client, probe, texts);
  if (arm === "hit") await client.plant(secret);
  // Newest first, since a miss on the oldest would evict the rest before they were looked at.
  return sendAll(client, probe, texts.toReversed());
}

function floodTexts(client: AuditClient): string[] {
  return Array.from({ length: floodRequestCount(client.settings) }, () => client.text());
}

/** Returns each observable's total. */
async function sendAll(
  client: AuditClient,
  sender: Sender,
  texts: readonly string[],
): Promise<Values> {
  const totals: Values = {};
  for (const text of texts) {
    const values = await client.send(sender, text, { outputTokens: 1 });
    for (const [name, value] of Object.entries(values)) totals[name] = (totals[name] ?? 0) + value;
  }
  return totals;
}
