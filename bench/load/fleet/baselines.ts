// Rules to compare the gateway's routing with. The benchmark's client applies them in its place.
import { hash } from "node:crypto";
import { type Random, shuffled } from "../../../proto/support/seeded-random.ts";
import { mean } from "../../stats/sum.ts";

const OPENING_CHARACTERS = 1024;
const LOAD_FACTOR = 1.25;
const LOAD_SLACK_REQUESTS = 8;

export interface Choice {
  readonly domain: string;
  readonly firstTurn: string;
  /** For each replica, those that went through the same gateway. */
  readonly openRequests: readonly number[];
  readonly random: Random;
}

/** Gives a replica's index. */
export type Baseline = (choice: Choice) => number;

/** Rendezvous hashing of the domain and the start of the first turn, with a load bound. */
export function openingHash({ domain, firstTurn, openRequests }: Choice): number {
  const key = `${domain} ${firstTurn.slice(0, OPENING_CHARACTERS)}`;
  const bound = LOAD_FACTOR * mean(openRequests) + LOAD_SLACK_REQUESTS;
  const scores = openRequests.map((count, index) =>
    count < bound ? hash("sha256", `${key} ${index}`, "buffer").readUInt32BE() : -1,
  );
  return scores.indexOf(Math.max(...scores));
}

/** Ties go by chance. */
export function leastRequests({ openRequests, random }: Choice): number {
  const least = Math.min(...openRequests);
  const tied = [...openRequests.keys()].filter((index) => openRequests[index] === least);
  return shuffled(tied, random)[0] ?? 0;
}
