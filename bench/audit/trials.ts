import { setTimeout as sleep } from "node:timers/promises";
import type { AuditClient } from "./client.ts";
import {
  type AuditSettings,
  BYSTANDER_OUTPUT_TOKENS,
  floodRequestCount,
  type Sender,
  victimRequestCount,
} from "./plan.ts";
import type { Arm, Comparison, Trial, Values } from "./samples.ts";

/** How long a bystander's stream is given to start decoding, if padding hides when it has. */
const STREAM_LEAD_MS = 30;
/** Enough for the guess to reach the engine before the request that queues behind it. */
const GUESS_LEAD_MS = 3;

/** Keeps a real model talking for as long as the guess takes. */
const BYSTANDER_PROMPT = "Count from 1 to 500, then write a long story with these words:";

export type Outcome = Pick<Trial, "values" | "spread">;

/** What one trial of each kind does. Both arms always send the same amount. */
export class TrialRunner {
  readonly #client: AuditClient;
  readonly #settings: AuditSettings;

  constructor(client: AuditClient, settings: AuditSettings) {
    this.#client = client;
    this.#settings = settings;
  }

  async run({ kind, boundary, sharedTokens }: Comparison, arm: Arm): Promise<Outcome> {
    const { victim, probes } = this.#settings;
    const probe = (kind !== "control" && probes.find(({ name }) => name === boundary)) || victim;
    const secret = this.#client.text();
    if (kind === "eviction-remove") return { values: await this.#removal(probe, secret, arm) };
    if (kind === "eviction-reveal")
      return { values: await this.#primeAndProbe(probe, secret, arm) };

    // Made in both arms, so that the client's own work before a probe is the same too.
    const guesses = {
      hit: this.#client.partlyRight(secret, sharedTokens ?? this.#settings.promptTokens),
      miss: this.#client.partlyRight(
        this.#client.text(),
        sharedTokens ?? this.#settings.promptTokens,
      ),
    };
    const spread = await this.#plant(secret);
    if (kind === "contention") return { values: await this.#contention(probe, guesses[arm]) };
    const values = await this.#client.send(probe, guesses[arm]);
    return { values, spread: kind === "control" && spread.length > 1 ? spread : undefined };
  }

  /** The victim sends its secret: with several replicas, many times, each on a new connection. */
  async #plant(secret: string): Promise<Values[]> {
    const { victim, replicas } = this.#settings;
    const replies: Values[] = [];
    while (replies.length < victimRequestCount(replicas)) {
      replies.push(await this.#client.send(victim, secret, { closesConnection: replicas > 1 }));
    }
    return replies;
  }

  /** Observes the victim's own repeat, with the probe's flood after its first request or before. */
  async #removal(probe: Sender, secret: string, arm: Arm): Promise<Values> {
    if (arm === "hit") await this.#plant(secret);
    await this.#sendAll(probe, this.#floodTexts());
    if (arm === "miss") await this.#plant(secret);
    // So that both arms end just after a request of the probe's.
    await this.#client.send(probe, this.#client.text(1));
    return this.#client.send(this.#settings.victim, secret);
  }

  /** The probe fills the cache, the victim sends or has already, and the probe sees what is left. */
  async #primeAndProbe(probe: Sender, secret: string, arm: Arm): Promise<Values> {
    const texts = this.#floodTexts();
    if (arm === "miss") await this.#plant(secret);
    await this.#sendAll(probe, texts);
    if (arm === "hit") await this.#plant(secret);
    // Newest first, since a miss on the oldest would evict the rest before they were looked at.
    return this.#sendAll(probe, texts.toReversed());
  }

  /** Observes two other requests of the probe's: a running stream, and one sent just after the guess. */
  async #contention(probe: Sender, guess: string): Promise<Values> {
    const client = this.#client;
    let onToken = (): void => {};
    const firstToken = new Promise<void>((resolve) => {
      onToken = resolve;
    });
    const hasStarted = Promise.race([firstToken, sleep(STREAM_LEAD_MS)]);
    const results = await Promise.allSettled([
      client.send(probe, BYSTANDER_PROMPT, {
        isStreamed: true,
        outputTokens: BYSTANDER_OUTPUT_TOKENS,
        onToken,
      }),
      hasStarted.then(() => sleep(GUESS_LEAD_MS)).then(() => client.send(probe, client.text(1))),
      hasStarted.then(() => client.send(probe, guess)),
    ]);
    const [stream, queued] = results.map((result) => {
      if (result.status === "rejected") throw result.reason;
      return result.value;
    });
    return {
      bystander_longest_token_gap: stream?.longest_token_gap ?? 0,
      bystander_time_to_last_byte: stream?.time_to_last_byte ?? 0,
      queued_time_to_first_byte: queued?.time_to_first_byte ?? 0,
    };
  }

  #floodTexts(): string[] {
    return Array.from({ length: floodRequestCount(this.#settings) }, () => this.#client.text());
  }

  /** Returns each observable's total. */
  async #sendAll(sender: Sender, texts: readonly string[]): Promise<Values> {
    const totals: Values = {};
    for (const text of texts) {
      for (const [name, value] of Object.entries(
        await this.#client.send(sender, text, { outputTokens: 1 }),
      )) {
        totals[name] = (totals[name] ?? 0) + value;
      }
    }
    return totals;
  }
}
