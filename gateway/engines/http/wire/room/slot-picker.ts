/**
 * llama.cpp chooses a slot by comparing a prompt with those that it holds, even when told to reuse
 * nothing, and the time that this takes shows a match. Naming a slot leaves the comparison out.
 */
export class SlotPicker {
  slotCount = 1;
  readonly #requestCounts = new Map<number, number>();

  /** The slot with the fewest such requests. Call `release` when this one has ended. */
  take(): { readonly slot: number; release(): void } {
    const countOf = (slot: number): number => this.#requestCounts.get(slot) ?? 0;
    let slot = 0;
    for (let other = 1; other < this.slotCount; other++) {
      if (countOf(other) < countOf(slot)) slot = other;
    }
    this.#requestCounts.set(slot, countOf(slot) + 1);
    return { slot, release: () => this.#requestCounts.set(slot, countOf(slot) - 1) };
  }
}
