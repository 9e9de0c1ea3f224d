/** Hands a fixed number of places to its members in the order that they came. */
export class Lineup<Member> {
  readonly placed = new Set<Member>();
  readonly waiting = new Set<Member>();
  readonly #placeCount: () => number;
  readonly #onPlaced: (member: Member) => void;

  constructor(placeCount: () => number, onPlaced: (member: Member) => void) {
    this.#placeCount = placeCount;
    this.#onPlaced = onPlaced;
  }

  get isFull(): boolean {
    return this.placed.size >= this.#placeCount();
  }

  join(member: Member): void {
    this.waiting.add(member);
    this.#fill();
  }

  leave(member: Member): void {
    if (this.placed.delete(member) || this.waiting.delete(member)) this.#fill();
  }

  #fill(): void {
    for (const member of this.waiting) {
      if (this.isFull) return;
      this.waiting.delete(member);
      this.placed.add(member);
      this.#onPlaced(member);
    }
  }
}
