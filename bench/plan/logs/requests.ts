import { LRUCache } from "lru-cache";
import type { Entry } from "./entry.ts";
import type { LogOptions } from "./flags.ts";
import { kvfence } from "./formats/kvfence.ts";
import type { LoggedRequest } from "./log.ts";
import { fromHashes } from "./segments/from-hashes.ts";
import { AssumedPrompts } from "./segments/from-lengths.ts";
import { fromText } from "./segments/from-text.ts";
import type { Segments } from "./segments/segments.ts";
import type { Survey } from "./survey.ts";

/** A turn whose parent is further back starts a session of its own. */
const MAX_LINKED_TURNS = 500_000;

export interface SurveyedRequest extends LoggedRequest {
  readonly line: number;
  readonly systemSegments: number;
}

/** What stands for a user in a log that names none. A kvfence trace is taken at its word. */
export function standInFor({ format, counts }: Survey): "session" | "prompt" | undefined {
  if (format === kvfence || counts.user > 0) return undefined;
  return counts.session > 0 ? "session" : "prompt";
}

/** The log's requests in time order. Every call gives the same ones. */
export function* requestsOf(
  survey: Survey,
  options: LogOptions,
  blockTokens: number,
): Generator<SurveyedRequest> {
  const assumedPrompts = new AssumedPrompts(options.assumePublicTokens ?? 0);
  // With `max`, all of the room would be allocated for logs that need none.
  const sessionOfTurn = new LRUCache<string, string>({
    maxSize: MAX_LINKED_TURNS,
    sizeCalculation: () => 1,
  });
  const standIn = standInFor(survey);

  const sessionOf = ({ session, turn }: Entry): string | undefined => {
    if (session !== undefined || turn === undefined) return session;
    const first = turn.parent ? (sessionOfTurn.get(turn.parent) ?? turn.parent) : turn.id;
    sessionOfTurn.set(turn.id, first);
    return first;
  };
  const segmentsOf = (entry: Entry, session: string | undefined): Segments => {
    if (entry.hashIds) return fromHashes(entry, blockTokens, options.assumePublicBlocks);
    if (entry.parts) return fromText(entry.parts, survey.rates);
    const key = session && JSON.stringify([entry.tenant, entry.user, session]);
    return assumedPrompts.next(entry.promptTokens ?? 0, entry.outputTokens ?? 0, key);
  };

  for (const [time, entry] of survey.spool.inTimeOrder()) {
    const session = sessionOf(entry);
    const segments = segmentsOf(entry, session);
    const { ids, tokens, promptSegments } = segments;
    const user = standIn === undefined ? entry.user : (session ?? segments.standInUser);
    // A kvfence trace names its own partitions.
    const partition = entry.parts ? entry.partition : "assumed";
    const publicSegments = partition === undefined ? 0 : segments.publicSegments;
    yield {
      line: entry.line,
      atMs: time * survey.timeScale.msPerUnit,
      identity: { tenant: entry.tenant ?? "", user, session, role: entry.split },
      namedSession: entry.namedSession,
      conversation: entry.hashIds && session !== undefined ? session : segments.conversation,
      ids,
      tokens,
      promptSegments,
      publicSegments,
      systemSegments: segments.systemSegments,
      partition: publicSegments > 0 ? partition : undefined,
      promptTokens: entry.promptTokens ?? sumOf(tokens.slice(0, promptSegments)),
      outputTokens: entry.outputTokens ?? sumOf(tokens.slice(promptSegments)),
    };
  }
}

function sumOf(counts: readonly number[]): number {
  return counts.reduce((sum, count) => sum + count, 0);
}
