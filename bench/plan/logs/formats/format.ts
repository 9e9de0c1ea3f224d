import type { Row } from "../../../rows/row.ts";
import type { Entry } from "../entry.ts";
import type { LogOptions, Role, TimeUnit } from "../flags.ts";

/** What a row adds to its plain columns, or why it is left out. That completes "Left out: …". */
export type RowReader = (row: Row) => Partial<Entry> | string;

export interface Format {
  /** Completes "from …". */
  readonly title: string;
  /** What it is known by, for the message that lists the formats. */
  readonly signature: string;
  /** Where each plain value may be, best first. `--columns` overrides these. */
  readonly columns: Readonly<Partial<Record<Role, readonly string[]>>>;
  /** Of times that count from the start of the log, where the format defines one. */
  readonly timeUnit?: TimeUnit;
  readonly blockTokens?: number;
  recognizes(first: Row): boolean;
  open?(options: LogOptions, first: Row): RowReader | Promise<RowReader>;
}
