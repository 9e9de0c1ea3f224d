import { pipeline } from "node:stream";
import { CsvError, type Info, parse } from "csv-parse";
import { parse as parseAll } from "csv-parse/sync";
import type { Progress } from "../../proto/input/file-bytes.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { textOf } from "../../proto/input/text-lines.ts";
import { Row } from "./row.ts";

const DELIMITERS = [",", ";", "\t", "|"];
/** A title or comments may stand above the header. */
const MAX_HEADER_LINE = 20;
const MAX_ROW_BYTES = 16 * 1024 * 1024;
const LINE_ENDS = ["\r\n", "\n", "\r"];

export interface CsvHeader {
  readonly line: number;
  readonly delimiter: string;
  readonly cells: readonly string[];
}

/** The first line near the top, and its delimiter, that gives columns which `isKnown` accepts. */
export function headerIn(start: string, isKnown: (row: Row) => boolean): CsvHeader | undefined {
  for (const [index, text] of start.split(/\r\n|\r|\n/, MAX_HEADER_LINE).entries()) {
    for (const delimiter of DELIMITERS) {
      const options = { delimiter, trim: true, skip_records_with_error: true };
      const [cells = []] = parseAll(text, options);
      const fields = Object.fromEntries(cells.map((cell) => [keyOf(cell), ""]));
      if (isKnown(new Row(fields, "", 0, keyOf))) return { line: index + 1, delimiter, cells };
    }
  }
  return undefined;
}

export async function* csvRowsOf(
  path: string,
  header: CsvHeader,
  onProgress?: Progress,
): AsyncGenerator<Row> {
  const keys = header.cells.map(keyOf);
  const knownKeyOf = remembering(keyOf);
  const prefix = `${path}:`;
  for await (const { record: cells, info } of recordsOf(path, header, onProgress)) {
    // Files that were joined repeat their header.
    if (header.cells.every((name, index) => name === cells[index]?.trim())) continue;
    const fields: Record<string, string | undefined> = {};
    for (const [index, key] of keys.entries()) fields[key] ??= cells[index] ?? "";
    const row = new Row(fields, prefix, info.lines, knownKeyOf);
    if (cells.slice(keys.length).some((cell) => cell.trim() !== ""))
      row.fail(
        `${cells.length} cells under ${keys.length} columns; quote any that hold a delimiter`,
      );
    yield row;
  }
}

async function* recordsOf(
  path: string,
  { line, delimiter }: CsvHeader,
  onProgress?: Progress,
): AsyncGenerator<{ record: string[]; info: Info }> {
  const parser = parse({
    delimiter,
    record_delimiter: LINE_ENDS,
    from_line: line + 1,
    info: true,
    ltrim: delimiter !== "\t",
    max_record_size: MAX_ROW_BYTES,
    relax_column_count: true,
    relax_quotes: true,
    skip_records_with_empty_values: true,
  });
  try {
    yield* pipeline(textOf(path, onProgress), parser, () => {});
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    // The parser's own message would quote the log.
    throw new InputError(`${path}:${error.lines}: not valid CSV, or cut short (${error.code})`);
  }
}

/** `Request tokens`, `request_tokens` and `RequestTokens` are one column. */
function keyOf(name: string): string {
  return name.toLowerCase().replace(/[\s_-]/g, "");
}

/** Only the names in formats and flags are asked for, so there are few. */
function remembering(spell: (name: string) => string): (name: string) => string {
  const spellings = new Map<string, string>();
  return (name) => {
    const spelling = spellings.get(name) ?? spell(name);
    spellings.set(name, spelling);
    return spelling;
  };
}
