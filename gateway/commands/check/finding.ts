export const KINDS = ["refused", "changed", "shared", "depends"] as const;

/** One thing that would happen to a request. Under `depends`, the log and config alone cannot say. */
export interface Finding {
  readonly kind: (typeof KINDS)[number];
  /** For a refusal, the code that its caller would get. */
  readonly code: string;
  readonly status?: number;
  /** The field, prompt or model that it is about. */
  readonly subject?: string;
  readonly message: string;
  /** The config's keys that govern it. With none, only the caller can change it. */
  readonly settings: readonly string[];
}
