import type { ReasoningEffort } from "../../../../../proto/config/reasoning-efforts.ts";
import type { ChatInput } from "../../../../core/request.ts";
import type { Marking, Position } from "./positions.ts";

/** All that one of the gateway's own requests rendered before its marker. */
export interface Opening extends Marking {
  readonly rendering: string;
  readonly tokenCount: number;
  /** The request that it came from, with no marker. Sending that again keeps it warm. */
  readonly request: ChatInput;
  /** It is approved only while warm, or its first user could be told from the next. */
  warmUntilMs: number;
  /** The most of it that a request has hit. An engine that caches whole blocks never hits all of it. */
  bestHitTokens?: number;
  /** For a prefix whose enclosure is a marker: the opening that was proved to precede that marker. */
  outer?: Opening;
}

/** A position for the marker, and the openings that may precede it there. */
export interface Candidate extends Marking {
  readonly approved: readonly Opening[];
}

/** The openings of one public prompt, or those of the template alone. */
export interface OpeningSet {
  /** By `formOf`, the positions that are worth a try, best first. Only a proof makes one safe. */
  readonly positions: ReadonlyMap<string, readonly Position[]>;
  /** Apart for each effort, so that no word in a message can choose among them. */
  readonly byEffort: ReadonlyMap<ReasoningEffort | undefined, readonly Opening[]>;
}

/** All that have been found in one replica's chat template. */
export interface Openings {
  /** By the public prompt's partition. */
  readonly byPartition: ReadonlyMap<string, OpeningSet>;
  /** For engines with no salt, where requests on no public prompt need a marker too. */
  readonly template?: OpeningSet;
}

export const NO_OPENINGS: Openings = { byPartition: new Map() };

/** A number is a registered list of tools, and with a plus, that list followed by private ones. */
type ToolsForm = "none" | "private" | number | `${number}+`;

/** What decides the best position. It stays the same from one turn of a conversation to the next. */
export function formOf(hasSystem: boolean, tools: ToolsForm): string {
  return `${hasSystem} ${tools}`;
}

export function noteHit(opening: Opening, cachedTokens: number): void {
  const hitTokens = Math.min(cachedTokens, opening.tokenCount);
  opening.bestHitTokens = Math.max(opening.bestHitTokens ?? 0, hitTokens);
}

export function openingsIn({ byEffort }: OpeningSet): Opening[] {
  return [...new Set([...byEffort.values()].flat())];
}

export function allOpeningsOf({ byPartition, template }: Openings): Opening[] {
  return [template ?? [], ...byPartition.values()].flat().flatMap(openingsIn);
}

export function hasPublicOpening(openings: Openings): boolean {
  return allOpeningsOf(openings).some(({ prompt }) => prompt);
}

/** Whether some public prompt can be shared by a request that has tools of its own. */
export function takesPrivateTools({ byPartition }: Openings): boolean {
  return [...byPartition.values()].some(
    (set) => hasToolsPosition(set) || openingsIn(set).some(({ toolIndex }) => toolIndex),
  );
}

export function hasToolsPosition(set: OpeningSet | undefined): boolean {
  return (set?.positions.get(formOf(true, "private"))?.length ?? 0) > 0;
}

/** The proof: a request's own rendering is an approved opening, and then its own marker. */
export function provenOpening(
  rendering: string,
  approved: readonly Opening[],
  ownMarker: string,
): Opening | undefined {
  return approved.find(
    (opening) =>
      rendering.startsWith(ownMarker, opening.rendering.length) &&
      rendering.startsWith(opening.rendering),
  );
}
