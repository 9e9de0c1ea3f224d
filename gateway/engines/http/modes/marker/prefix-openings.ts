import { isDeepStrictEqual } from "node:util";
import type { Field } from "../../../../../kvcache/derive.ts";
import { MARKER_LEAD, markerOf } from "../../../../../kvcache/marker.ts";
import { commonLength } from "../../../../../kvcache/prefix-cache.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { ChatInput } from "../../../../core/request.ts";
import { continuationsOf, continued } from "../../wire/request/continuations.ts";
import { FILLERS } from "../../wire/request/own-requests.ts";
import type { ModeParts } from "../base/mode.ts";
import { ownUnsealed } from "../base/probing.ts";
import { OpeningFinder } from "./opening-finder.ts";
import { type Candidate, type Opening, provenOpening } from "./openings.ts";
import { type ChatPrefix, type Marking, type Position, suits } from "./positions.ts";
import { saltOwnerOf, spellAt } from "./proof.ts";

/** The positions that the audience's marker could have in a request, best first. */
export type CandidatesAround = (input: ChatInput) => readonly Candidate[];

type RequestOf = (filler: string) => ChatInput;

/** A rendering with more than this after its marker has had registered text moved there. */
const MAX_FILLER_LENGTH = 4096;

/**
 * The positions for a reader's marker, best first, each with its openings, none of which is warm yet.
 * Every opening starts with the audience's salt, or with an approved opening and the audience's marker.
 */
export async function findPrefixOpenings(
  parts: ModeParts,
  prefix: ChatPrefix,
  around: CandidatesAround,
  signal: Signal,
): Promise<Candidate[]> {
  const { audience, id } = prefix;
  const findUnder = (owner: readonly Field[] | undefined): Promise<Candidate[]> =>
    new PrefixFinder(parts, { prefix, owner, around }, signal).findAll();
  if (audience.kind === "everyone") return findUnder(undefined);

  const candidates = await findUnder(["audience", audience.id]);
  const mayImitate = await holdsMarkerLead(parts, openingsOf(candidates), signal);
  return mayImitate ? findUnder(["prefix", audience.id, id]) : candidates;
}

export function openingsOf(candidates: readonly Candidate[]): Opening[] {
  return [...new Set(candidates.flatMap(({ approved }) => approved))];
}

/**
 * An audience's prefixes share a namespace, where a prefix made of another, a reader's marker and a
 * guess would test that reader's text. That cannot be if each opening ends with a marker's lead and
 * has no other. Tokens are compared, since a template or a tokenizer may drop what parts two words.
 */
async function holdsMarkerLead(
  { adapter: { renderer } }: ModeParts,
  openings: readonly Opening[],
  signal: Signal,
): Promise<boolean> {
  const whole = (await renderer.tokenize(MARKER_LEAD, signal)) ?? [];
  // The bracket may be part of the token before it.
  const bracket = (await renderer.tokenize(MARKER_LEAD.slice(0, 1), signal)) ?? [];
  const lead = `,${whole.slice(commonLength(whole, bracket)).join()},`;
  for (const { rendering, outer } of openings) {
    const ids = await renderer.idsIn(rendering, signal);
    const enclosed = `,${ids.slice(outer?.tokenCount ?? 0).join()},`;
    const at = enclosed.indexOf(lead);
    // An opening that is text also ends with the space after the lead.
    if (at < 0 || !/^(\d+,)?$/.test(enclosed.slice(at + lead.length))) return true;
  }
  return false;
}

interface Search {
  readonly prefix: ChatPrefix;
  /** Of its enclosure. A prefix that everyone may read needs none. */
  readonly owner: readonly Field[] | undefined;
  readonly around: CandidatesAround;
}

class PrefixFinder {
  readonly #parts: ModeParts;
  readonly #search: Search;
  readonly #signal: Signal;
  readonly #finder: OpeningFinder;
  readonly #candidates = new Map<string, Marking & { approved: Opening[] }>();

  constructor(parts: ModeParts, search: Search, signal: Signal) {
    const { input, adapter } = search.prefix;
    this.#parts = parts;
    this.#search = search;
    this.#signal = signal;
    const own = { ...ownUnsealed(input, parts.context.secret), adapter };
    this.#finder = new OpeningFinder(parts, signal, own);
  }

  async findAll(): Promise<Candidate[]> {
    const { input } = this.#search.prefix;
    const lastRole = input.messages.at(-1)?.role;
    // Most templates write tools after the system text, so only the next turn follows both.
    const endsInTurn = lastRole === "user" || (lastRole === "system" && input.tools.length === 0);
    const positions: Position[] = endsInTurn ? ["afterPrefix"] : ["nextTurn", "afterPrefix"];
    for (const position of positions) {
      for (const how of continuationsOf(input)) {
        const lead = how === "sameMessage" ? "\n" : "";
        await this.#find(position, (filler) => continued(input, how, lead + filler));
      }
    }
    return [...this.#candidates.values()];
  }

  /** Keeps the opening under the first enclosure that is proved to hold all of the prefix. */
  async #find(position: Position, requestOf: RequestOf): Promise<void> {
    const { prefix, owner, around } = this.#search;
    const request = requestOf(FILLERS[0]);
    const needsNoMarker = owner === undefined || this.#parts.adapter.dialect.hasSalt;
    const outers = [...(owner ? around(request) : []), ...(needsNoMarker ? [undefined] : [])];
    for (const candidate of outers) {
      const enclosure = owner && { owner, marking: candidate && markingOf(candidate) };
      const marking = { position, prefix, enclosure };
      if (!suits(request, marking)) continue;
      let outer: Opening | undefined;
      const opening = await this.#finder.find(requestOf, marking, async (rendering, whole) => {
        const unsharedLength = whole.length - rendering.length;
        if (unsharedLength > Math.max(MAX_FILLER_LENGTH, 4 * rendering.length)) return false;
        if (!(candidate && owner)) return true;
        outer = await this.#provenOuter(rendering, candidate, owner);
        return outer !== undefined;
      });
      // An opening that was found before is warm only under the salt that it had then.
      if (!(opening && isDeepStrictEqual(saltOwnerOf(opening), saltOwnerOf(marking)))) continue;
      opening.outer ??= outer;
      this.#keep(marking, opening);
      return;
    }
  }

  /** The same proof as a caller's, with the audience in place of the domain. */
  async #provenOuter(
    rendering: string,
    candidate: Candidate,
    owner: readonly Field[],
  ): Promise<Opening | undefined> {
    const marker = markerOf(this.#parts.context.secret, owner);
    const spelling = await spellAt(this.#parts, candidate, marker, this.#signal);
    return spelling ? provenOpening(rendering, candidate.approved, spelling) : undefined;
  }

  #keep(marking: Marking, opening: Opening): void {
    const key = JSON.stringify(pathOf(marking));
    const candidate = this.#candidates.get(key) ?? { ...marking, approved: [] };
    if (!candidate.approved.includes(opening)) candidate.approved.push(opening);
    this.#candidates.set(key, candidate);
  }
}

function markingOf({ approved: _, ...marking }: Candidate): Marking {
  return marking;
}

/** Equal for two markings of one prefix that change a request in the same way. */
function pathOf({ position, toolIndex, prompt, prefix, enclosure }: Marking): unknown[] {
  const outer = enclosure?.marking && pathOf(enclosure.marking);
  return [position, toolIndex, prompt?.name, prefix?.id, outer];
}
