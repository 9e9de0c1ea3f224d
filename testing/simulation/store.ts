import { LocalBuckets } from "../../gateway/limits/buckets.ts";
import { MemoryStore } from "../../gateway/state/memory-store.ts";

/** A `Store` in memory that fails in the way it is told to, until it is told to recover. */
export class UnreliableStore {
  isDurable = true;
  #memory = new MemoryStore();
  #fault;

  constructor(clock, hasSharedRates) {
    if (!hasSharedRates) return;
    const buckets = new LocalBuckets();
    this.draw = (draws, mayOverdraw) =>
      this.#answer(() => buckets.draw(draws, mayOverdraw, clock.nowMs()));
  }

  fail(fault) {
    if (fault === "is wiped") this.#memory = new MemoryStore();
    else this.#fault = fault;
  }

  recover() {
    this.#fault = undefined;
  }

  read(knownHead) {
    const read = () => this.#memory.read(knownHead);
    return this.#fault === "loses its answers" ? read() : this.#answer(read);
  }

  write(expectedHead, textFor) {
    return this.#answer(() => this.#memory.write(expectedHead, textFor));
  }

  close() {}

  async #answer(work) {
    const fault = this.#fault;
    if (fault === "hangs") return new Promise(() => {});
    if (fault === "refuses") throw new Error("the store refuses");
    const answer = await work();
    if (fault === "loses its answers") throw new Error("the answer was lost");
    return answer;
  }
}
