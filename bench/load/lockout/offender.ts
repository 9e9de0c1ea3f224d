import { once } from "node:events";
import { Worker } from "node:worker_threads";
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
}

/** Sends from a thread of its own, so that its work does not delay the neighbour's readings. */
export class Offender {
  readonly #thread: Worker;

  private constructor(orders: Orders) {
    this.#thread = new Worker(new URL("offender-thread.js", import.meta.url), {
      workerData: orders,
    });
  }

  static async start(orders: Orders): Promise<Offender> {
    const offender = new Offender(orders);
    await once(offender.#thread, "message");
    return offender;
  }

  /** Sends its volleys for this long, and then hangs up on whatever is open. */
  async takeTurn(seconds: number): Promise<Outcomes> {
    this.#thread.postMessage(seconds);
    const [outcomes] = await once(this.#thread, "message");
    return outcomes;
  }

  async stop(): Promise<void> {
    await this.#thread.terminate();
  }
}
