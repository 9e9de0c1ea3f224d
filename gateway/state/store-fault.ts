/** What trying a store has found. */
export interface StoreFault {
  /**
   * An `unfit` store is set up to lose records, or to refuse them, and no gateway starts on it. One
   * that is `failing` may recover.
   */
  readonly kind: "unfit" | "failing" | "note";
  readonly problem: string;
  readonly fix: string;
}
