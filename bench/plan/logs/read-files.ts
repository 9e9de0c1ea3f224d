import { progressOf } from "../../report/output.ts";
import type { Row } from "../../rows/row.ts";
import { rowsOf } from "../../rows/rows.ts";
import { EntryReader } from "./entries.ts";
import type { Entry } from "./entry.ts";
import type { LogOptions } from "./flags.ts";
import { hasFailed } from "./formats/api-requests.ts";
import type { Format, Splitter } from "./formats/format.ts";
import { formatOf, unknownFormat } from "./formats/known-formats.ts";

export interface ReadRow {
  readonly row: Row;
  /** Or why the row is left out. */
  readonly entry: Entry | string;
  /** Absent for a failure that comes before the format is known. */
  readonly reader?: EntryReader;
}

/** Every request in the files, which must be of one format. */
export async function* readFiles(
  files: readonly string[],
  options: LogOptions,
): AsyncGenerator<ReadRow> {
  const showProgress = progressOf("Reading the log");
  let first: { format: Format; split: Splitter } | undefined;
  for (const [fileIndex, trace] of files.entries()) {
    const ofFile = { ...options, trace };
    const records = await rowsOf(
      trace,
      (header) => formatOf(header, options) !== undefined,
      (readBytes, sizeBytes) => showProgress(fileIndex + readBytes / sizeBytes, files.length),
    );
    if (records === undefined) throw unknownFormat(ofFile);

    let reader: EntryReader | undefined;
    for await (const record of records) {
      const format = reader?.format ?? formatOf(record, options);
      // A failure may have too few fields to show the format.
      if (format === undefined && hasFailed(record)) {
        yield { row: record, entry: "that failed" };
        continue;
      }
      if (format === undefined) throw unknownFormat(ofFile);
      first ??= { format, split: format.splitter?.(options) ?? ((row) => [[row]]) };
      if (format.title !== first.format.title)
        record.fail(`this is ${format.title}, beside ${first.format.title}; plan one at a time`);
      reader ??= await EntryReader.open(format, ofFile, record);
      for (const [row, known] of first.split(record)) {
        const entry = reader.read(row, known);
        const needsNoIndex = typeof entry === "string" || fileIndex === 0;
        yield { row, reader, entry: needsNoIndex ? entry : { ...entry, fileIndex } };
      }
    }
  }
}
