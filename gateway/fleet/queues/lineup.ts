/** Hands a fixed number of places to its members in the order that they came. */
export class Lineup<Member> {
  readonly placed = new Set<Member>();
  readonly #line: { readonly member: Member; readonly stamp: number }[] = [];
  readonly #placeCount: () => number;
  readonly #onPlaced: (member: Member) => void;

  constructor(placeCount: () => number, onPlaced: (member: Member) => void) {
    this.#placeCount = placeCount;
    this.#onPlaced = onPlaced;
  }

  get isFull(): boolean {
    return this.placed.size >= this.#placeCount();
  }

  get waiting(): Member[] {
    return this.#line.map(({ member }) => member);
  }

  /** Without a `stamp`, it goes last. */
  join(member: Member, stamp = Number.POSITIVE_INFINITY): void {
    const position = this.#line.findLastIndex((other) => other.stamp <= stamp) + 1;
    this.#line.splice(position, 0, { member, stamp });
    this.#fill();
  }

  leave(member: Member): void {
    const position = this.placed.delete(member)
      ? -1
      : this.#line.findIndex((other) => other.member === member);
    if (position >= 0) this.#line.splice(position, 1);
    this.#fill();
  }

  #fill(): void {
    while (!this.isFull) {
      const next = this.#line.shift();
      if (next === undefined) return;
      this.placed.add(next.member);
      this.#onPlaced(next.member);
    }
  }
}
