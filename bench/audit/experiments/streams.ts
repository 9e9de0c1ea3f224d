import { setTimeout as sleep } from "node:timers/promises";
import type { AuditClient } from "../client.ts";
import { observe } from "../observables.ts";
import type { Sender } from "../plan.ts";
import type { Arm, Comparison, Outcome, Values } from "../samples.ts";
import { QUEUE_LEAD_MS, together } from "./together.ts";

/** How long a stream is given to start decoding, where a late reply hides when it has. */
const HIDDEN_LEAD_MS = 30;

/** Observes two other requests of the probe's: a running stream, and one sent just after the guess. */
export function contention(client: AuditClient, probe: Sender, guess: string): Promise<Outcome> {
  return besideStream(client, probe, async () => {
    const [, queued] = await together(
      client.send(probe, guess),
      sleep(QUEUE_LEAD_MS).then(() => client.send(probe, client.text(1))),
    );
    return { queued_time_to_first_byte: queued.time_to_first_byte ?? 0 };
  });
}

/** Observes the probe's stream alone, while the victim sends one thing or another. */
export async function bystander(
  client: AuditClient,
  probe: Sender,
  question: NonNullable<Comparison["question"]>,
  arm: Arm,
): Promise<Outcome> {
  const secret = client.text();
  const others = { activity: undefined, length: client.text(1), hit: client.text() };
  const text = arm === "hit" ? secret : others[question];
  if (question === "hit") await client.plant(secret);
  return besideStream(client, probe, async () => {
    if (text !== undefined) await client.send(client.settings.victim, text, { outputTokens: 1 });
    return {};
  });
}

/** Does something once the probe's stream is running, and checks afterwards that it still was. */
async function besideStream(
  client: AuditClient,
  probe: Sender,
  act: () => Promise<Values>,
): Promise<Outcome> {
  let onToken = (): void => {};
  const firstToken = new Promise<void>((resolve) => {
    onToken = resolve;
  });
  const startedMs = performance.now();
  const streaming = client.stream(probe, onToken);
  const signs: Promise<unknown>[] = [firstToken, streaming];
  const { expectsPadding, expectsDelay } = client.settings;
  // By the time that such a stream shows its first token, the engine may have finished it.
  if (expectsPadding || expectsDelay) signs.push(sleep(HIDDEN_LEAD_MS));
  const running = Promise.race(signs).then(() => performance.now() - startedMs);
  const [stream, actedMs, values] = await together(streaming, running, running.then(act));

  const [firstMs = 0, lastMs = 0] = [stream.tokenTimesMs[0], stream.tokenTimesMs.at(-1)];
  // A padded or delayed stream is seen late. At the earliest, the engine began it the moment it was sent.
  const endedMs = actedMs < firstMs ? lastMs - firstMs : lastMs;
  const observed = observe(stream, true);
  return {
    values: {
      bystander_longest_token_gap: observed.longest_token_gap ?? 0,
      bystander_time_to_last_byte: stream.lastByteMs,
      ...values,
    },
    overlapped: actedMs + QUEUE_LEAD_MS < endedMs,
  };
}
