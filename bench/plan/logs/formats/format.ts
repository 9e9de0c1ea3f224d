import type { LoggedRequest } from "../../../../proto/logged-request.ts";
import { type Row, unpacked } from "../../../rows/row.ts";
import type { Entry } from "../entry.ts";
import type { LogOptions, Role, TimeUnit } from "../flags.ts";

/** What a row adds to its plain columns, or why it is left out. That completes "Left out: …". */
export type RowReader = (row: Row) => Partial<Entry> | string;

/** Each request in a record, with what the record adds to its plain columns. */
export type Splitter = (record: Row) => [Row, Partial<Entry>?][];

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
  /** Times count from each session's own start, so the log shows no rate. */
  readonly hasNoClock?: boolean;
  /** Its hashes may be local to a session, so that what sessions share is a guess. */
  readonly hasLocalIds?: boolean;
  recognizes(first: Row): boolean;
  open?(options: LogOptions, first: Row): RowReader | Promise<RowReader>;
  /** Where one record holds many requests. One splitter reads all of a folder. */
  splitter?(options: LogOptions): Splitter;
  /** The request as it was sent, where the format keeps more than its plain columns. */
  loggedIn?(row: Row): Partial<LoggedRequest>;
}

/** From a list of messages, which may be kept as JSON text, or from one plain prompt. */
export function messagesOnly(value: unknown): Partial<LoggedRequest> {
  const given = unpacked(value);
  const messages = typeof given === "string" ? [{ role: "user", content: given }] : given;
  if (!Array.isArray(messages) || messages.length === 0) return {};
  return { body: { messages }, hasMessagesOnly: true, path: "/v1/chat/completions" };
}
