import { relative } from "node:path";
import { InputError } from "../../../proto/input/input-error.ts";
import { BLOCK_TOKENS } from "../../../proto/worker/settings.ts";
import { progressOf } from "../../report/output.ts";
import { assumptionsOf } from "./assumptions.ts";
import { designsOf } from "./designs.ts";
import type { LogOptions } from "./flags.ts";
import { kvfence } from "./formats/kvfence.ts";
import { type Guess, LengthEvidence } from "./length-evidence.ts";
import type { Log } from "./log.ts";
import { OpeningFinder, withRegistered } from "./openings.ts";
import { entriesOf, requestsOf, type ScannedRequest } from "./requests.ts";
import { type Scan, scanLog } from "./scan.ts";
import { LogTotals } from "./totals.ts";
import { hidesSharing, warningsOf } from "./warnings.ts";

export type { LogOptions };

const NO_CLOCK = {
  peakRequestsPerSecond: undefined,
  peakWarning:
    "The traces do not say when each session began, so they show no peak, and sessions compete for the cache only at a rate that you give. Give --requests-per-second and --peak-factor.",
};

/** Reads the file once. Later reads come from a sorted copy that holds no text. */
export async function openLog(options: LogOptions): Promise<Log> {
  const scan = await scanLog(options);
  checkAssumptionFlags(scan, options);
  const { least, likely, most } = evidenceOf(scan).guesses(options.assumePublicTokens);
  const others = scan.counts.lengthsAlone > 0 ? [least, most] : [];
  const otherReadings = others.map((guess) => readingOf(scan, options, guess));
  return { ...readingOf(scan, options, likely), otherReadings };
}

function evidenceOf(scan: Scan): LengthEvidence {
  const evidence = new LengthEvidence();
  if (scan.counts.lengthsAlone === 0) return evidence;
  for (const [, entry] of entriesOf(scan)) {
    if (!entry.hashIds && !entry.parts) evidence.add(entry);
  }
  return evidence;
}

function readingOf(scan: Scan, options: LogOptions, guess: Guess): Log {
  const { format, counts, files } = scan;
  const hashedBlockTokens = counts.hashIds > 0 ? format.blockTokens : undefined;
  const blockTokens = options.blockTokens ?? hashedBlockTokens ?? BLOCK_TOKENS;

  const readAll = (activity: string, visit: (request: ScannedRequest) => void): void => {
    const showProgress = progressOf(activity);
    let doneCount = 0;
    for (const request of requestsOf(scan, options, blockTokens, guess)) {
      visit(request);
      showProgress(++doneCount, counts.requests);
    }
  };
  const totals = new LogTotals();
  const finder = new OpeningFinder(files.map((file) => relative(options.trace, file)));
  readAll("Putting it in time order", (request) => {
    totals.add(request);
    finder.add(request);
  });
  const openings = finder.best(blockTokens);

  return {
    title: format.title,
    ...totals.summary(),
    ...(format.hasNoClock && NO_CLOCK),
    blockTokens,
    ...designsOf(scan, options, guess.isOpeningPerTenant),
    openings: [...openings.values()],
    warnings: warningsOf(scan, options),
    hidesSharing: hidesSharing(scan, options),
    assumptions: assumptionsOf(scan, options, openings.size, guess).concat(finder.caveat ?? []),
    otherReadings: [],
    async read(activity, visit) {
      // A kvfence trace shows what really was registered.
      if (format === kvfence) readAll(activity, visit);
      else readAll(activity, (request) => visit(withRegistered(request, openings)));
    },
  };
}

function checkAssumptionFlags({ format, counts }: Scan, options: LogOptions): void {
  if (options.assumePublicBlocks !== undefined && counts.hashIds === 0) {
    const advice = counts.lengthsAlone > 0 ? "; use --assume-public-tokens" : "";
    throw new InputError(
      format === kvfence
        ? "--assume-public-blocks is for traces without identities, and this one has them"
        : `--assume-public-blocks is for traces with hash_ids, and this one has none${advice}`,
    );
  }
  if (options.assumePublicTokens !== undefined && counts.lengthsAlone === 0) {
    throw new InputError(
      "--assume-public-tokens is for logs of lengths alone, and this one shows what its prompts share",
    );
  }
}
