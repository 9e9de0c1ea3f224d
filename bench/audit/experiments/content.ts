import { randomInt } from "node:crypto";
import type { RouteName } from "../../client-apis.ts";
import type { ExtraBody } from "../../extra-body.ts";
import type { TimedReply } from "../../reply-recorder.ts";
import {
  type AuditClient,
  blamedOn,
  freshTail,
  isUnacceptable,
  type SendOptions,
} from "../client.ts";
import type { AuditSettings, Sender } from "../plan.ts";
import type { Arm, Outcome, Signal } from "../samples.ts";

/** A sure token's own log probability rounds to 0, and those of its rivals do not. */
const RIVALS = 5;
const LOGPROB_FIELDS: Partial<Record<RouteName, ExtraBody>> = {
  chat: { logprobs: true, top_logprobs: RIVALS },
  completions: { logprobs: RIVALS },
};

/** A small difference in the odds changes a sampled token only now and then. */
const MIN_TEXT_TOKENS = 32;

/** The most telling first. Greedy text is left for a server that gives neither. */
const TRIED_SIGNALS = ["logprobs", "seeded text"] as const;
/** One that may miss, and three of which two must agree. */
const TRIES_OF_SIGNAL = 4;
export const MAX_SIGNAL_REQUESTS = TRIED_SIGNALS.length * TRIES_OF_SIGNAL;

/**
 * The probe sends one guess twice. If a hit rounds differently from a miss, the replies are equal
 * only when the first was a hit too. The guess is all of the victim's prompt, so both hit alike.
 */
export async function repliesEqual(
  client: AuditClient,
  probe: Sender,
  signal: Signal,
  arm: Arm,
): Promise<Outcome> {
  const guesses = { hit: client.text(), miss: client.text() };
  const options = requestFor(signal, client);
  await client.plant(guesses.hit, options.tail);
  const first = saidIn(await client.ask(probe, guesses[arm], options));
  const second = saidIn(await client.ask(probe, guesses[arm], options));
  if (first === "" && second === "") return { failure: "the replies had no output to compare" };
  return { values: { replies_equal: Number(first === second) } };
}

/** The most telling thing that the server gives, and gives again for the same request. */
export async function bestSignal(client: AuditClient, probe: Sender): Promise<Signal> {
  if (client.route === "embeddings") return "vectors";
  for (const signal of TRIED_SIGNALS) {
    if (await isRepeatable(client, probe, signal)) return signal;
  }
  return "greedy text";
}

async function isRepeatable(client: AuditClient, probe: Sender, signal: Signal): Promise<boolean> {
  if (signal === "logprobs" && LOGPROB_FIELDS[client.route] === undefined) return false;
  const text = client.text();
  const options = requestFor(signal, client);
  const said: string[] = [];
  try {
    while (said.length < TRIES_OF_SIGNAL) {
      const reply = await client.ask(probe, text, options);
      if (signal === "logprobs" && reply.scores.length === 0) return false;
      if (said.includes(saidIn(reply))) return true;
      said.push(saidIn(reply));
    }
  } catch (error) {
    if (!isUnacceptable(error)) throw blamedOn(probe, error);
  }
  return false;
}

/** The most, if the signal is not yet known. */
export function replyTokensOf({ outputTokens }: AuditSettings, signal?: Signal): number {
  return signal === "logprobs" ? outputTokens : Math.max(outputTokens, MIN_TEXT_TOKENS);
}

/** Fixes all that would otherwise be drawn afresh, so that the same request can be sent again. */
function requestFor(signal: Signal, { settings, route }: AuditClient): SendOptions {
  const outputTokens = replyTokensOf(settings, signal);
  return { tail: freshTail(), outputTokens, fields: fieldsFor(signal, route) };
}

function fieldsFor(signal: Signal, route: RouteName): ExtraBody {
  if (signal === "logprobs") return { ...LOGPROB_FIELDS[route], temperature: 0 };
  return signal === "seeded text" ? { seed: randomInt(2 ** 31), temperature: 1 } : {};
}

/** The same however the server cut the reply into chunks. */
function saidIn({ frames, scores }: TimedReply): string {
  const output = frames.map((frame) => frame.output).join("");
  return output + Float64Array.from(scores).sort().join();
}
