import type { Row } from "../../rows/row.ts";
import type { Entry } from "./entry.ts";
import type { LogOptions, Role } from "./flags.ts";
import type { Format, RowReader } from "./formats/format.ts";
import { messagesIn } from "./text/messages.ts";
import { partsOf } from "./text/parts.ts";

/** Turns one format's rows into entries, with the columns that the operator named in its place. */
export class EntryReader {
  readonly format: Format;
  readonly columns: Format["columns"];
  readonly #mapped: NonNullable<LogOptions["columns"]>;
  readonly #readRest: RowReader | undefined;

  static async open(format: Format, options: LogOptions, first: Row): Promise<EntryReader> {
    return new EntryReader(format, options, await format.open?.(options, first));
  }

  constructor(format: Format, { columns = {} }: LogOptions, readRest?: RowReader) {
    const mapped = Object.entries(columns).map(([role, column]) => [role, [column]]);
    this.format = format;
    this.columns = { ...format.columns, ...Object.fromEntries(mapped) };
    this.#mapped = columns;
    this.#readRest = readRest;
  }

  /** The row's entry, or why it is left out. */
  read(row: Row, known: Partial<Entry> = {}): Entry | string {
    const rest = this.#readRest?.(row) ?? known;
    if (typeof rest === "string") return rest;
    const name = (role: "model" | "tenant" | "user" | "session"): string | undefined =>
      (this.#mapped[role] ? undefined : rest[role]) ?? row.firstName(this.columns[role]);
    const count = (role: Role, own: number | undefined): number | undefined => {
      if (own !== undefined && this.#mapped[role] === undefined) return own;
      const column = row.firstFilled(this.columns[role]);
      return column === undefined ? undefined : row.count(column);
    };
    const { messages } = this.#mapped;
    const entry = {
      line: row.line,
      model: name("model"),
      tenant: name("tenant"),
      user: name("user"),
      session: name("session"),
      promptTokens: count("input", rest.promptTokens),
      outputTokens: count("output", rest.outputTokens),
      parts: messages ? partsOf(messagesIn(row.value(messages)), "") : rest.parts,
    };
    if (entry.parts === undefined) {
      if (entry.promptTokens === undefined) this.#failToFind(row, "input");
      if (entry.outputTokens === undefined && this.columns.output) this.#failToFind(row, "output");
    }
    return Object.assign(rest, entry);
  }

  #failToFind(row: Row, role: Role): never {
    return row.fail(`${this.columns[role]?.[0] ?? this.#mapped.messages ?? role}: missing`);
  }
}
