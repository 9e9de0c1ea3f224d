import { randomUUID } from "node:crypto";
import { markerOf } from "../../kvcache/marker.ts";
import type { ChatInput } from "../request.ts";
import { baseShapeOf, CANARY_PUBLIC_TEXT, canaryRequest } from "./canary-requests.ts";
import { caseName, PLAIN_SHAPE, SHAPES, type Shape, TRAITS, type Trait, TURNS } from "./shapes.ts";
import { messageIndexOf, SLOTS, type Slot, withMarker } from "./slots.ts";

/** The engine's prompt for a request, or nothing if it refuses to render it. */
export type Render = (input: ChatInput) => Promise<string | undefined>;

/** For each case that the engine rendered, the slots in which a marker precedes all caller text. */
export type CanaryReport = ReadonlyMap<string, readonly Slot[]>;

export interface CanaryScope {
  /** Only an engine with no salt needs markers in requests that have no public prompt. */
  readonly needsEverySlot: boolean;
  readonly hasPublicTools: boolean;
}

/** The text that precedes the marker in each slot that passed. */
type Openings = Map<Slot, string>;

/**
 * Checks the invariant that markers rest on: nothing a caller chose precedes its own marker. Each
 * case is rendered twice, with all caller text changed, and passes if the prompt is the same up to
 * the marker. That also catches a template which puts caller text first in an altered form.
 */
export async function runCanary(render: Render, scope: CanaryScope): Promise<CanaryReport> {
  const markers = new Map(SLOTS.map((slot) => [slot, markerOf(randomUUID(), [])]));
  const test = (shape: Shape, trait?: Trait): Promise<Openings | undefined> =>
    openingsOf(render, markers, shape, trait);
  const report = new Map<string, Slot[]>();

  for (const hasSystem of scope.needsEverySlot ? [true, false] : [true]) {
    // An engine that cannot render the plainest request would only be sent a hundred more.
    if ((await test({ ...PLAIN_SHAPE, hasSystem })) === undefined) continue;

    for (const shape of SHAPES) {
      const isWanted = shape.tools !== "public" || (scope.hasPublicTools && hasSystem);
      const openings = shape.hasSystem === hasSystem && isWanted && (await test(shape));
      if (openings) report.set(caseName(shape), [...openings.keys()]);
    }

    for (const turns of TURNS) {
      const usual = await test({ ...PLAIN_SHAPE, hasSystem, turns });
      for (const trait of TRAITS) {
        const shape = baseShapeOf(trait, { hasSystem, turns });
        const openings = await test(shape, trait);
        if (openings === undefined) continue;
        // An effort written before the public text would tell others which efforts are in use.
        const movesOpening = openings.get("afterPublic") !== usual?.get("afterPublic");
        if (trait.startsWith("reasoning_effort") && movesOpening) openings.delete("afterPublic");
        report.set(caseName(shape, trait), [...openings.keys()]);
      }
    }
  }
  return report;
}

/** Whether a marker in this slot is safe for a request with these cases. */
export function passes(report: CanaryReport, cases: readonly string[], slot: Slot): boolean {
  return cases.every((name) => report.get(name)?.includes(slot));
}

async function openingsOf(
  render: Render,
  markers: ReadonlyMap<Slot, string>,
  shape: Shape,
  trait: Trait | undefined,
): Promise<Openings | undefined> {
  const requests = ([1, 2] as const).map((size) =>
    withEveryMarker(canaryRequest(shape, trait, size), markers),
  );
  if (requests.some(({ messages }) => messages.length === 0)) return undefined;
  // A size that the template refuses cannot be served either, but one rendering shows nothing.
  let prompts = await Promise.all(requests.map(render));
  const refused = prompts.indexOf(undefined);
  if (refused >= 0 && prompts[1 - refused] !== undefined) {
    const again = withEveryMarker(canaryRequest(shape, trait, refused === 0 ? 2 : 1), markers);
    prompts = prompts.with(refused, await render(again));
  }
  const [first, second] = prompts;
  if (first === undefined || second === undefined) return undefined;

  const openings: Openings = new Map();
  for (const [slot, marker] of markers) {
    const at = first.indexOf(marker);
    if (at >= 0 && second.startsWith(first.slice(0, at + marker.length))) {
      openings.set(slot, first.slice(0, at));
    }
  }
  return openings;
}

/** One rendering then tests all slots, since markers are the same in both and so hide nothing. */
function withEveryMarker(input: ChatInput, markers: ReadonlyMap<Slot, string>): ChatInput {
  let marked = input;
  for (const [slot, marker] of markers) {
    if (messageIndexOf(marked, slot) < 0) continue;
    marked = withMarker(marked, slot, marker, CANARY_PUBLIC_TEXT.length);
  }
  return marked;
}
