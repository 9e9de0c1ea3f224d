import { createHash } from "node:crypto";

export interface Candidate {
  /** The same on every gateway, so that they agree without talking. */
  readonly name: string;
  readonly activeRequests: number;
}

/** A replica may carry this multiple of the mean load before its conversations spill over. */
const LOAD_FACTOR = 1.25;
/** At low load chance alone exceeds any factor, and a spill costs a whole prefill. */
const LOAD_SLACK_REQUESTS = 8;

/** Rendezvous hashing with a load bound: the most preferred replica that is not overloaded. */
export function pickByAffinity<Replica extends Candidate>(
  replicas: readonly Replica[],
  routingKey: string,
): Replica | undefined {
  const totalRequests = replicas.reduce((sum, replica) => sum + replica.activeRequests, 0);
  const bound = (LOAD_FACTOR * totalRequests) / replicas.length + LOAD_SLACK_REQUESTS;
  return rankByAffinity(replicas, routingKey).find((replica) => replica.activeRequests < bound);
}

/** Rendezvous hashing: a replica that comes or goes changes no other's place in the order. */
export function rankByAffinity<Replica extends Pick<Candidate, "name">>(
  replicas: readonly Replica[],
  routingKey: string,
): Replica[] {
  return replicas
    .map((replica) => ({ replica, score: scoreOf(replica.name, routingKey) }))
    .sort((left, right) => right.score - left.score)
    .map(({ replica }) => replica);
}

function scoreOf(name: string, routingKey: string): number {
  return createHash("sha256").update(`${routingKey} ${name}`).digest().readUIntBE(0, 6);
}
