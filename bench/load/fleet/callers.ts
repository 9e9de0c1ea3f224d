import { setTimeout as sleep } from "node:timers/promises";
import { replyText } from "../../overhead/mock/reply.ts";
import type { KeyEntry } from "../../overhead/workload.ts";
import type { Client } from "../client.ts";
import type { Visit } from "../traffic.ts";
import type { Contender } from "./contenders.ts";
import { type Script, scriptsOf } from "./workload.ts";

export interface Course {
  readonly seed: number;
  readonly keys: readonly KeyEntry[];
  /** One for each gateway. */
  readonly clients: readonly Client[];
  /** Callers join at random during the first half of the warm-up. */
  readonly warmUpMs: number;
  /** Readings of `performance.now()`: when the warm-up ends, and after which no turn starts. */
  readonly startMs: number;
  readonly endMs: number;
}

export interface FleetVisit extends Visit {
  readonly kind: Script["kind"];
}

/** Plays the workload against one contender. Each turn goes through a gateway chosen at random. */
export async function play(contender: Contender, course: Course): Promise<FleetVisit[]> {
  const { seed, keys, clients, warmUpMs, startMs, endMs } = course;
  const models = Object.keys(contender.models);
  const gateways = clients.map((client) => ({ client, openRequests: models.map(() => 0) }));
  const visits: FleetVisit[] = [];

  async function call({ kind, userIndex, turns, random }: Script): Promise<void> {
    const { key, user: domain } = keys[userIndex] as KeyEntry;
    let dueAtMs = startMs - warmUpMs + (random() * warmUpMs) / 2;
    for (const { messages, replyTokens, pauseMs } of turns) {
      if (dueAtMs >= endMs) return;
      await sleep(Math.max(0, dueAtMs - performance.now()));
      const gateway = gateways[Math.floor(random() * gateways.length)];
      const { client, openRequests } = gateway as (typeof gateways)[number];
      const firstTurn = messages[1]?.content ?? "";
      const index = contender.baseline?.({ domain, firstTurn, openRequests, random }) ?? 0;
      const body = { model: models[index], messages, max_tokens: replyTokens, stream: true };

      openRequests[index] = (openRequests[index] ?? 0) + 1;
      const answer = await client.ask({
        key,
        body: JSON.stringify(body),
        isStreamed: true,
        expected: { text: replyText(replyTokens) },
      });
      openRequests[index] = (openRequests[index] ?? 0) - 1;
      visits.push({ ...answer, dueAtMs, kind });
      dueAtMs = answer.endedAtMs + pauseMs;
    }
  }

  await Promise.all(scriptsOf(seed).map(call));
  return visits;
}
