import type { EngineContext } from "../../engines/context.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import type { WorkBoard } from "../queues/work-board.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import { OPERATOR } from "./warmup-turns.ts";

/** The most prefixes in one call to a holder. */
export const BATCH_SIZE = 1000;
/** For a call that computes nothing. */
export const CALL_TIMEOUT_MS = 30_000;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 600_000;

/** A replica, as a place to keep prefixes. */
export interface Site
  extends Pick<EngineContext, "secret" | "limits" | "histories" | "clock" | "log"> {
  readonly load: ReplicaLoad;
  readonly board: WorkBoard;
  /** The tenants that have a lane on it. */
  readonly lanes: readonly string[];
  /** The gateway keeps those lanes. */
  readonly pacesLanes: boolean;
  /** Told of the tokens that a warm-up computed, unless a registration is waiting to be told. */
  onWarmup(prefix: Prefix, computedTokens: number): void;
}

/** The tenant that pays for a prefix, or `OPERATOR`. */
export function partyOf({ registrant }: Prefix): string {
  return registrant?.spec.identity.tenant ?? OPERATOR;
}

export function retryDelayMs(failureCount: number): number {
  return Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS * 2 ** (failureCount - 1));
}
