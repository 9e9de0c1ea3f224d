import { LRUCache } from "lru-cache";
import { sum } from "../../stats/sum.ts";
import type { Entry } from "./entry.ts";
import type { LogOptions } from "./flags.ts";
import { kvfence } from "./formats/kvfence.ts";
import type { Guess } from "./length-evidence.ts";
import type { LoggedRequest } from "./log.ts";
import type { Scan } from "./scan.ts";
import { fromHashes } from "./segments/from-hashes.ts";
import { AssumedPrompts } from "./segments/from-lengths.ts";
import { fromText } from "./segments/from-text.ts";
import type { Segments } from "./segments/segments.ts";

/** A turn whose parent is further back starts a session of its own. */
const MAX_LINKED_TURNS = 500_000;

export interface ScannedRequest extends LoggedRequest {
  readonly line: number;
  readonly fileIndex?: number;
  readonly systemSegments: number;
  /** Its segments come from text, and so show what is common after the system message too. */
  readonly showsTurns: boolean;
}

/** What stands for a user in a log that names none. A kvfence trace is taken at its word. */
export function standInFor({ format, counts }: Scan): "session" | "prompt" | undefined {
  if (format === kvfence || counts.user > 0) return undefined;
  return counts.session > 0 ? "session" : "prompt";
}

/** The log's entries in time order, without session ids that name no session. */
export function* entriesOf({ spool, throwawayIds, timeScale }: Scan): Generator<[number, Entry]> {
  for (const [time, entry] of spool.inTimeOrder()) {
    const isThrowaway =
      entry.session !== undefined && throwawayIds?.isRepeated(entry.session) === false;
    yield [time * timeScale.msPerUnit, isThrowaway ? { ...entry, session: undefined } : entry];
  }
}

/** The log's requests in time order. Every call gives the same ones. */
export function* requestsOf(
  scan: Scan,
  options: LogOptions,
  blockTokens: number,
  guess: Guess,
): Generator<ScannedRequest> {
  const assumedPrompts = new AssumedPrompts(guess);
  // With `max`, all of the room would be allocated for logs that need none.
  const sessionOfTurn = new LRUCache<string, string>({
    maxSize: MAX_LINKED_TURNS,
    sizeCalculation: () => 1,
  });
  const standIn = standInFor(scan);

  const sessionOf = ({ session, turn }: Entry): string | undefined => {
    if (session !== undefined || turn === undefined) return session;
    const first = turn.parent ? (sessionOfTurn.get(turn.parent) ?? turn.parent) : turn.id;
    sessionOfTurn.set(turn.id, first);
    return first;
  };
  const segmentsOf = (entry: Entry, session: string | undefined, atMs: number): Segments => {
    if (entry.hashIds) return fromHashes(entry, blockTokens, options.assumePublicBlocks);
    if (entry.parts) return fromText(entry.parts, scan.rates, entry.prefixCharacters);
    return assumedPrompts.next(entry, session, atMs);
  };

  for (const [atMs, entry] of entriesOf(scan)) {
    const session = sessionOf(entry);
    const segments = segmentsOf(entry, session, atMs);
    const { ids, tokens, promptSegments } = segments;
    const user = standIn === undefined ? entry.user : (session ?? segments.standInUser);
    // A kvfence trace names its own partitions.
    const partition = entry.parts ? entry.partition : "assumed";
    const publicSegments = partition === undefined ? 0 : segments.publicSegments;
    yield {
      line: entry.line,
      fileIndex: entry.fileIndex,
      atMs,
      identity: { tenant: entry.tenant ?? "", user, session, role: entry.split },
      namedSession: entry.namedSession,
      conversation: entry.hashIds && session !== undefined ? session : segments.conversation,
      ids,
      tokens,
      promptSegments,
      publicSegments,
      systemSegments: segments.systemSegments,
      showsTurns: entry.parts !== undefined,
      partition: publicSegments > 0 ? partition : undefined,
      promptTokens: entry.promptTokens ?? sum(tokens.slice(0, promptSegments)),
      outputTokens: entry.outputTokens ?? sum(tokens.slice(promptSegments)),
    };
  }
}
