import { InputError } from "../../../proto/input/input-error.ts";
import { BLOCK_TOKENS } from "../../../proto/worker/settings.ts";
import { progressOf } from "../../report/output.ts";
import { assumptionsOf } from "./assumptions.ts";
import { designsOf } from "./designs.ts";
import type { LogOptions } from "./flags.ts";
import { kvfence } from "./formats/kvfence.ts";
import type { Log, Opening } from "./log.ts";
import { OpeningFinder, withRegistered } from "./openings.ts";
import { requestsOf, type SurveyedRequest } from "./requests.ts";
import { type Survey, surveyLog } from "./survey.ts";
import { LogTotals } from "./totals.ts";
import { hidesSharing, warningsOf } from "./warnings.ts";

export type { LogOptions };

type ReadAll = (activity: string, visit: (request: SurveyedRequest) => void) => void;

interface Overview {
  readonly summary: ReturnType<LogTotals["summary"]>;
  readonly openings: ReadonlyMap<number, Opening>;
  readonly caveat: string | undefined;
}

/** Reads the file once. Later reads come from a sorted copy that holds no text. */
export async function openLog(options: LogOptions): Promise<Log> {
  const survey = await surveyLog(options);
  checkAssumptionFlags(survey, options);
  const { format, counts } = survey;
  const hashedBlockTokens = counts.hashIds > 0 ? format.blockTokens : undefined;
  const blockTokens = options.blockTokens ?? hashedBlockTokens ?? BLOCK_TOKENS;

  const readAll: ReadAll = (activity, visit) => {
    const showProgress = progressOf(activity);
    let doneCount = 0;
    for (const request of requestsOf(survey, options, blockTokens)) {
      visit(request);
      showProgress(++doneCount, counts.requests);
    }
  };
  const { summary, openings, caveat } = overviewOf(readAll, blockTokens);

  return {
    title: format.title,
    ...summary,
    blockTokens,
    ...designsOf(survey, options),
    openings: [...openings.values()],
    warnings: warningsOf(survey, options),
    hidesSharing: hidesSharing(survey, options),
    assumptions: assumptionsOf(survey, options, openings.size).concat(caveat ?? []),
    async read(activity, visit) {
      // A kvfence trace shows what really was registered.
      if (format === kvfence) readAll(activity, visit);
      else readAll(activity, (request) => visit(withRegistered(request, openings)));
    },
  };
}

function overviewOf(readAll: ReadAll, blockTokens: number): Overview {
  const totals = new LogTotals();
  const finder = new OpeningFinder();
  readAll("Putting it in time order", (request) => {
    totals.add(request);
    finder.add(request);
  });
  return { summary: totals.summary(), openings: finder.best(blockTokens), caveat: finder.caveat };
}

function checkAssumptionFlags({ format, counts }: Survey, options: LogOptions): void {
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
