import { setTimeout as sleep } from "node:timers/promises";
import type { AuditClient } from "../client.ts";
import type { Sender } from "../plan.ts";
import type { Values } from "../samples.ts";
import { QUEUE_LEAD_MS, together } from "./together.ts";

/** The probe queues wrong guesses and then `guess`, and counts how many of them it overtakes. */
export async function finishingOrder(
  client: AuditClient,
  probe: Sender,
  guess: string,
): Promise<Values> {
  const decoys = Array.from({ length: client.settings.queueDepth }, () => client.text());
  let finishedCount = 0;
  async function positionOf(text: string): Promise<number> {
    await client.send(probe, text, { outputTokens: 1 });
    return ++finishedCount;
  }
  const [position] = await together(
    sleep(QUEUE_LEAD_MS).then(() => positionOf(guess)),
    ...decoys.map(positionOf),
  );
  return { finishing_position: position };
}
