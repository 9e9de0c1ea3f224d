import { hash } from "node:crypto";

export interface Candidate {
  /** The same on every gateway, so that they agree without talking. */
  readonly name: string;
}

/** Rendezvous hashing: when a replica comes or goes, the others keep their order. */
export function rankByAffinity<Replica extends Candidate>(
  replicas: readonly Replica[],
  routingKey: string,
): Replica[] {
  return replicas
    .map((replica) => ({ replica, score: scoreOf(replica.name, routingKey) }))
    .sort((left, right) => right.score - left.score)
    .map(({ replica }) => replica);
}

function scoreOf(name: string, routingKey: string): number {
  // A buffer would cost more than the hash does.
  return Number.parseInt(hash("sha256", `${routingKey} ${name}`).slice(0, 12), 16);
}
