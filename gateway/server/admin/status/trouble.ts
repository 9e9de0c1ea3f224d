/** Something that the operator should act on. Commands in its texts stand between backticks. */
export interface Trouble {
  /** It stays the same for as long as the trouble lasts, and so also identifies it. */
  readonly title: string;
  readonly cause: string;
  readonly remedy: string;
  /** Callers are not refused, and nothing is being lost. */
  readonly isMild?: boolean;
  /** On the calendar's clock, if its source knows. */
  readonly sinceMs?: number;
}
