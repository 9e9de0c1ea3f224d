import type { Job } from "../../isolation/job.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import { BYTES_PER_TOKEN } from "../../limits/attempt-usage.ts";
import { idsOf } from "./mark-ids.ts";
import { type Entry, entryOf, type Kind, type RouteMemory } from "./route-memory.ts";
import { type Mark, type Trail, trailOf } from "./trail.ts";

/** Shared turns that are longer than this count as a document, and no longer as examples. */
const LONG_HISTORY_CHARACTERS = 16_384;
/** The most marks that one request leaves before its end. */
const MAX_PASSED_MARKS = 32;

export interface ConversationContext {
  readonly secret: string;
  readonly modelName: string;
  readonly memory: RouteMemory;
  /** A prefix of the job's that replicas keep warm, and that is thus no reason to prefer any. */
  readonly prefix: Prefix | undefined;
}

interface Match {
  readonly index: number;
  readonly id: number;
  readonly mark: Mark;
  readonly kind: Kind;
  readonly replicaId: number;
}

/** What a job's text says of where its cache is. */
export class Conversation {
  /** Ranks the replicas alike on every gateway, for a job with no home or a full one. */
  readonly key: string;
  /** The replica that was last sent the text that this job goes on from. */
  readonly homeId: number | undefined;
  /** How much of the prompt its home holds, or without one, the first replica by `key` may hold. */
  readonly warmTokens: number;
  /** How much of the prompt is new to its home. */
  readonly newTokens: number;
  readonly #trail: Trail;
  readonly #match: Match | undefined;
  /** For each mark. There are none for a job that no other can go on from. */
  readonly #ids: readonly number[];

  constructor(job: Job, { secret, modelName, memory, prefix }: ConversationContext) {
    const { request, resolved, spec } = job;
    const trail = trailOf(request.input, prefix?.input);
    // A padded guess that followed another caller's text to its replica could be told from a wrong one.
    const own = (spec.padding === undefined ? job : job.withOwnTextOnly()).resolved;
    const isAlone = own.scope === "request" || request.pooling;
    this.#trail = trail;
    this.#ids = isAlone ? [] : idsOf(trail, secret, [own.domain, modelName, request.adapter]);
    this.#match = this.#findMatch(memory, spec.identity.tenant);

    const { marks } = trail;
    const match = this.#match;
    const isFork = this.#isFork;
    const home = isFork ? undefined : match;
    const keyIndex = match && isFork ? match.index + 1 : 0;
    const characters = marks.at(-1)?.characters ?? 0;
    // Turns that this gateway has not heard of, and padded neighbours' text, are where the key put them.
    const earlierTurns = marks.slice(keyIndex, -1).findLast(({ endsTurn }) => endsTurn);
    const unheardCharacters =
      own.domain === resolved.domain ? (earlierTurns?.characters ?? 0) : characters;
    const warmCharacters = home?.mark.characters ?? unheardCharacters;
    const keyMark = marks[keyIndex];
    // A domain's id is a keyed hash already, so no caller can work out the ranking.
    this.key = `${resolved.domain} ${keyMark?.checksum} ${keyMark?.end}`;
    this.homeId = home?.replicaId;
    this.warmTokens = resolved.scope === "request" ? 0 : warmCharacters / BYTES_PER_TOKEN;
    this.newTokens = Math.ceil((characters - warmCharacters) / BYTES_PER_TOKEN);
  }

  /** What lets later requests find this one on the replica that it is sent to. */
  entriesFor(replicaId: number): Entry[] {
    const ids = this.#ids;
    const match = this.#match;
    const endId = ids.at(-1);
    if (endId === undefined) return [];
    const passed = ids.slice((match?.index ?? -1) + 1, -1).slice(0, MAX_PASSED_MARKS);
    const entries = passed.map((id) => entryOf(id, "passed", replicaId));
    if (match && match.kind !== "ended") {
      entries.push(entryOf(match.id, this.#isFork ? "forked" : match.kind, replicaId));
    }
    return [...entries, entryOf(endId, "ended", replicaId)];
  }

  /**
   * It is a conversation of its own, behind turns that others open with too, such as few-shot
   * examples. Where two of its turns are unknown, a client may only have rewritten its last message.
   */
  get #isFork(): boolean {
    const { marks, documentCharacters } = this.#trail;
    if (this.#match === undefined) return false;
    const { index, mark, kind } = this.#match;
    const isLong = mark.characters >= Math.max(LONG_HISTORY_CHARACTERS, documentCharacters);
    if (kind === "ended" || !mark.endsTurn || isLong || index === marks.length - 1) return false;
    return kind === "forked" || index === marks.length - 2;
  }

  #findMatch(memory: RouteMemory, tenant: string): Match | undefined {
    for (let index = this.#ids.length - 1; index >= 0; index--) {
      const id = this.#ids[index] as number;
      const known = memory.get(tenant, id);
      if (known !== undefined)
        return { index, id, mark: this.#trail.marks[index] as Mark, ...known };
    }
    return undefined;
  }
}
