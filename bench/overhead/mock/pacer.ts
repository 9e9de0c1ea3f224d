import type { ServerResponse } from "node:http";
import type { Pace } from "./settings.ts";

/** Sends replies a token at a time and only so many at once. A hang-up makes room. */
export class Pacer {
  readonly #pace: Pace;
  readonly #waiting = new Set<() => void>();
  #runningCount = 0;
  #isHalted = false;

  constructor(pace: Pace) {
    this.#pace = pace;
  }

  /** Leaves every reply open where it is. */
  halt(): void {
    this.#isHalted = true;
  }

  send(response: ServerResponse, pieces: readonly string[]): void {
    let timer: NodeJS.Timeout | undefined;
    const sendPiece = (index: number): void => {
      if (this.#isHalted) return;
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
      const wasRunning = !this.#waiting.delete(start);
      if (wasRunning) this.#runningCount--;
      this.#startWaiting();
    });
    this.#waiting.add(start);
    this.#startWaiting();
  }

  #startWaiting(): void {
    for (const start of this.#waiting) {
      if (this.#runningCount === this.#pace.maxRunning) return;
      this.#waiting.delete(start);
      this.#runningCount++;
      start();
    }
  }
}
