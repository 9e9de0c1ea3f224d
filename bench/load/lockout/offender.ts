import { threadOf } from "../../../proto/threads/thread.ts";
import type { Outcomes } from "../../overhead/reply-check.ts";

/** One request, sent on several lanes at once. The offender's users take the lanes in turn. */
export interface Volley {
  /** Chat's, unless given. */
  readonly path?: string;
  readonly body: string;
  readonly laneCount: number;
  /** How often each lane sends it in a turn, at most. */
  readonly maxSends: number;
  /** Declared in `Content-Length`, and never sent. */
  readonly missingBytes?: number;
  readonly hangUpAfterTokens?: number;
}

export interface Orders {
  readonly url: string;
  readonly keys: readonly string[];
  readonly volleys: readonly Volley[];
  /** A caller on another machine would take none of the gateway's cores. */
  readonly nice: number;
}

export interface Offender {
  /** Sends its volleys for this long, and then hangs up on whatever is open. */
  takeTurn(seconds: number): Promise<Outcomes>;
  stop(): Promise<void>;
}

/** Sends from a thread of its own, so that its work does not delay the neighbour's readings. */
export async function startOffender(orders: Orders): Promise<Offender> {
  const thread = threadOf("#offender-thread", { workerData: orders });
  await thread.run(undefined, { name: "ready" });
  return { takeTurn: (seconds) => thread.run(seconds), stop: () => thread.destroy() };
}
