import type { LoggedRequest } from "../../../proto/logged-request.ts";
import { progressOf } from "../../report/output.ts";
import type { Row } from "../../rows/row.ts";
import { rowsOf } from "../../rows/rows.ts";
import { logFilesAt } from "./files.ts";
import type { LogOptions, Role } from "./flags.ts";
import { apiRequests, hasFailed, requestIn } from "./formats/api-requests.ts";
import { type Format, messagesOnly } from "./formats/format.ts";
import { formatOf, unknownFormat } from "./formats/known-formats.ts";

/** Each request of a log with its text, one at a time. Unlike a plan, it keeps those that failed. */
export async function* loggedRequestsIn(options: LogOptions): AsyncGenerator<LoggedRequest> {
  const files = logFilesAt(options.trace);
  const showProgress = progressOf("Reading the log");
  const formatOfRow = (row: Row): Format | undefined =>
    formatOf(row, options) ?? (requestIn(row).has("model") ? apiRequests : undefined);

  for (const [fileIndex, trace] of files.entries()) {
    const records = await rowsOf(
      trace,
      (header) => formatOf(header, options) !== undefined,
      (readBytes, sizeBytes) => showProgress(fileIndex + readBytes / sizeBytes, files.length),
    );
    if (records === undefined) throw unknownFormat({ ...options, trace });
    let format: Format | undefined;
    for await (const record of records) {
      format ??= formatOfRow(record);
      // A failure may have too few fields to show the format.
      if (format === undefined && !hasFailed(record)) throw unknownFormat({ ...options, trace });
      for (const [row] of format?.splitter?.(options)(record) ?? [[record]]) {
        yield requestOf(row, format ?? apiRequests, options);
      }
    }
  }
}

function requestOf(row: Row, format: Format, { columns = {} }: LogOptions): LoggedRequest {
  const own = format.loggedIn?.(row) ?? {};
  const name = (role: Role & keyof LoggedRequest): string | undefined => {
    const mapped = columns[role];
    if (mapped !== undefined) return row.name(mapped);
    return role in own ? own[role] : row.firstName(format.columns[role]);
  };
  const named = { at: row.at, tenant: name("tenant"), user: name("user"), model: name("model") };
  const logged = {
    ...own,
    ...named,
    ...(columns.messages && messagesOnly(row.value(columns.messages))),
  };
  // A spreadsheet's line of totals or units would otherwise count as a request.
  const time = row.firstName(columns.time ? [columns.time] : format.columns.time) ?? "";
  if (row.isOfTable && !logged.body && format.columns.time && !/\d/.test(time)) {
    row.fail("it has no time and no body, so it is no request; take it out");
  }
  return logged;
}
