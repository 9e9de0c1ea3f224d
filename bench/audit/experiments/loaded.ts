import { setTimeout as sleep } from "node:timers/promises";
import type { TimedReply } from "../../reply-recorder.ts";
import type { AuditClient } from "../client.ts";
import type { Sender } from "../plan.ts";
import type { Arm, Values, Work } from "../samples.ts";
import { LOAD_NAME } from "../senders.ts";
import { QUEUE_LEAD_MS, together } from "./together.ts";

/** A load is longer than the guess, so takes longer to be read and counted on its way. */
const LOAD_LEAD_MS = 10;

/** The probe sends work of its own around its guess, and observes all that its own key is sent. */
export async function loadedGuess(
  client: AuditClient,
  probe: Sender,
  { tokens, prompts, placing }: Work,
  arm: Arm,
): Promise<Values> {
  const guesses = { hit: client.text(), miss: client.text() };
  const texts = Array.from({ length: prompts }, () => client.text(tokens / prompts));
  const loader = loaderOf(client, probe);
  await client.plant(guesses.hit);

  const guess = (): Promise<Values> => client.send(probe, guesses[arm]);
  const load = (): Promise<TimedReply[]> =>
    together(...texts.map((text) => sendLoad(client, loader, text)));
  const [values, replies] =
    placing === "ahead"
      ? await together(sleep(LOAD_LEAD_MS).then(guess), load())
      : await together(guess(), sleep(QUEUE_LEAD_MS).then(load));
  // Another key may be unpadded, and what that feels is the bystander's channel.
  if (loader.key !== probe.key) return values;
  return {
    ...values,
    load_time_to_first_byte: replies.reduce((sum, one) => sum + one.firstByteMs, 0) / prompts,
    load_time_to_last_byte: Math.max(...replies.map(({ lastByteMs }) => lastByteMs)),
  };
}

export function loaderOf({ settings }: AuditClient, probe: Sender): Sender {
  return { ...probe, name: LOAD_NAME, key: settings.loadKey ?? probe.key, url: settings.loadUrl };
}

/** A load is plain text, wherever the secret goes. */
export function sendLoad(client: AuditClient, loader: Sender, text: string): Promise<TimedReply> {
  const secretIn = client.route === "embeddings" ? "embedding" : "user";
  return client.ask(loader, text, { secretIn, outputTokens: 1 });
}
