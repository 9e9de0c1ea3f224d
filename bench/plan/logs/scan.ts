import { InputError } from "../../../proto/input/input-error.ts";
import { printable } from "../../../proto/report/printable.ts";
import type { Entry } from "./entry.ts";
import { logFilesAt } from "./files.ts";
import type { LogOptions } from "./flags.ts";
import type { Format } from "./formats/format.ts";
import { kvfence } from "./formats/kvfence.ts";
import { mooncake } from "./formats/mooncake.ts";
import { readFiles } from "./read-files.ts";
import { TokenRateFit, type TokenRates } from "./segments/token-rates.ts";
import { SessionIds } from "./session-ids.ts";
import { Spool } from "./spool.ts";
import { TimeColumn, type TimeScale } from "./times.ts";

const MAX_LISTED_MODELS = 10;
const MAX_MODEL_CHARACTERS = 80;

/** How many requests there are, and how many of them have each thing. */
class Counts {
  requests = 0;
  tenant = 0;
  user = 0;
  session = 0;
  partition = 0;
  hashIds = 0;
  opening = 0;
  text = 0;
  shortenedText = 0;
  lengthsAlone = 0;
  promptTokens = 0;
  outputTokens = 0;

  add(entry: Entry): void {
    this.requests++;
    if (entry.tenant !== undefined) this.tenant++;
    if (entry.user !== undefined) this.user++;
    if ((entry.session ?? entry.namedSession ?? entry.turn) !== undefined) this.session++;
    if (entry.partition !== undefined) this.partition++;
    if (entry.hashIds) this.hashIds++;
    else if (entry.parts) this.text++;
    else this.lengthsAlone++;
    if (entry.openingBlocks) this.opening++;
    if (entry.isShortened) this.shortenedText++;
    if (entry.promptTokens !== undefined) this.promptTokens++;
    if (entry.outputTokens !== undefined) this.outputTokens++;
  }
}

/** What the one pass over the file finds. */
export interface Scan {
  readonly format: Format;
  readonly files: readonly string[];
  readonly spool: Spool;
  /** Present if nearly every request has a session id to itself. Only repeated ones then count. */
  readonly throwawayIds?: SessionIds;
  readonly counts: Readonly<Counts>;
  /** How many rows were left out, for each reason. */
  readonly leftOut: ReadonlyMap<string, number>;
  /** The first few, fit to print. */
  readonly models: readonly string[];
  /** Whether there are several requests, and all name the same user. */
  readonly hasOneUser: boolean;
  readonly timeScale: TimeScale;
  readonly rates: TokenRates;
}

/** Checks every row, so that a bad one is found before the long work. */
export async function scanLog(options: LogOptions): Promise<Scan> {
  const files = logFilesAt(options.trace);
  const found = { spool: new Spool(), counts: new Counts(), leftOut: new Map<string, number>() };
  const sessionIds = new SessionIds();
  const times = new TimeColumn();
  const fit = new TokenRateFit();
  const models = new Set<string>();
  const firstTwoUsers = new Set<string>();
  let unseenColumns = Object.values(options.columns ?? {});
  let format: Format | undefined;
  for await (const { row, entry, reader } of readFiles(files, options)) {
    format ??= reader?.format;
    if (reader) unseenColumns = unseenColumns.filter((column) => !row.has(column));
    if (typeof entry === "string") {
      found.leftOut.set(entry, (found.leftOut.get(entry) ?? 0) + 1);
      continue;
    }
    if (entry.model !== undefined && models.size < MAX_LISTED_MODELS) models.add(entry.model);
    if (options.model !== undefined && entry.model !== options.model) continue;
    if (options.model === undefined && format === kvfence && models.size > 1)
      row.fail("the trace has several models; choose one with --model");
    found.spool.add(times.read(row, reader?.columns.time), entry);
    found.counts.add(entry);
    if (entry.session !== undefined && !entry.hashIds) sessionIds.add(entry.session);
    if (firstTwoUsers.size < 2) firstTwoUsers.add(JSON.stringify([entry.tenant, entry.user]));
    if (entry.parts && entry.promptTokens) fit.add(entry.parts, entry.promptTokens);
  }

  const modelNames = [...models].map((name) => printable(name.slice(0, MAX_MODEL_CHARACTERS)));
  if (format !== undefined && unseenColumns.length > 0)
    throw new InputError(`${options.trace}: --columns names ${unseenColumns[0]}, which no row has`);
  if (format === undefined || found.counts.requests === 0)
    throw new InputError(noRequests(options, modelNames, found.leftOut));
  // The gateway's own trace has the ids that it isolated by.
  const throwawayIds = format !== kvfence && sessionIds.areThrowaway ? sessionIds : undefined;
  if (throwawayIds) found.counts.session = throwawayIds.sharingCount;
  const timeScale = times.scale(options, format.timeUnit, format === mooncake);
  const hasOneUser = found.counts.user > 1 && firstTwoUsers.size === 1;
  return {
    ...found,
    format,
    files,
    throwawayIds,
    models: modelNames,
    hasOneUser,
    timeScale,
    rates: fit.rates(),
  };
}

function noRequests(
  { trace, model }: LogOptions,
  models: readonly string[],
  leftOut: Scan["leftOut"],
): string {
  const problem = `${trace}: the trace has no requests`;
  if (model !== undefined) {
    return models.length === 0
      ? "--model is for a log that names models; this one names no models"
      : `${problem} for that model; it names ${models.join(", ")}`;
  }
  return leftOut.size === 0 ? problem : `${problem} but those ${[...leftOut.keys()].join(" or ")}`;
}
