/** Lets a fixed number of its members run at once, in the order that they came. */
export class Lineup<Member> {
  readonly running = new Set<Member>();
  readonly #line: { readonly member: Member; readonly stamp: number }[] = [];
  readonly #maxRunning: () => number;
  readonly #onStart: (member: Member) => void;

  constructor(maxRunning: () => number, onStart: (member: Member) => void) {
    this.#maxRunning = maxRunning;
    this.#onStart = onStart;
  }

  get isFull(): boolean {
    return this.running.size >= this.#maxRunning();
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
    const position = this.running.delete(member)
      ? -1
      : this.#line.findIndex((other) => other.member === member);
    if (position >= 0) this.#line.splice(position, 1);
    this.#fill();
  }

  #fill(): void {
    while (!this.isFull) {
      const next = this.#line.shift();
      if (next === undefined) return;
      this.running.add(next.member);
      this.#onStart(next.member);
    }
  }
}
