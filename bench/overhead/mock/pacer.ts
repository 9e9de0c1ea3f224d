import type { ServerResponse } from "node:http";
import type { Pace } from "./settings.ts";

/** Sends replies a token at a time from a fixed number of slots. A hang-up frees its slot. */
export class Pacer {
  readonly #pace: Pace;
  readonly #waiting = new Set<() => void>();
  #busySlots = 0;

  constructor(pace: Pace) {
    this.#pace = pace;
  }

  send(response: ServerResponse, pieces: readonly string[]): void {
    let timer: NodeJS.Timeout | undefined;
    const sendPiece = (index: number): void => {
      if (index === pieces.length - 1) {
        response.end(pieces[index]);
        return;
      }
      response.write(pieces[index]);
      timer = setTimeout(sendPiece, this.#pace.tokenIntervalMs, index + 1);
    };
    const start = (): void => {
      timer = setTimeout(sendPiece, this.#pace.firstTokenMs, 0);
    };

    response.once("close", () => {
      clearTimeout(timer);
      const hadSlot = !this.#waiting.delete(start);
      if (hadSlot) this.#busySlots--;
      this.#fillSlots();
    });
    this.#waiting.add(start);
    this.#fillSlots();
  }

  #fillSlots(): void {
    for (const start of this.#waiting) {
      if (this.#busySlots === this.#pace.slotCount) return;
      this.#waiting.delete(start);
      this.#busySlots++;
      start();
    }
  }
}
