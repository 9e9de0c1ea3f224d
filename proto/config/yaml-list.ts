// The parser that keeps comments takes seconds over 10,000 entries, so this uses a faster one.
import {
  COLLECTION_STYLE,
  CORE_SCHEMA,
  constructFromEvents,
  EVENT_ID,
  type Event,
  getScalarValue,
  mergeTag,
  parseEvents,
  SCALAR_STYLE,
  YAMLException,
} from "js-yaml";

const OPTIONS = { schema: CORE_SCHEMA.withTags(mergeTag), maxTotalMergeKeys: 2_000_000 };

/** One entry of a list, with where it is written. */
export interface ParsedItem {
  readonly data: unknown;
  readonly start: number;
  /** Absent unless it is a mapping. */
  readonly style?: "block" | "flow";
  /** Where the value of its `disabled` starts and ends, counted from `start`. */
  readonly disabledAt?: readonly [number, number];
}

export type ParsedList =
  { readonly items: readonly ParsedItem[] } | { readonly problem: string; readonly offset: number };

export const NOT_A_LIST = "expected a list of keys, with no `keys:` above it; write [] for none";

export function parseList(source: string): ParsedList {
  try {
    const events = parseEvents(source, {});
    const [list, ...others] = constructFromEvents(events, { source, ...OPTIONS });
    if (!Array.isArray(list) || others.length > 0) return { problem: NOT_A_LIST, offset: 0 };
    const items = placesIn(events, source).map(({ start, style, disabledAt }, index) => ({
      data: list[index],
      start,
      style,
      disabledAt,
    }));
    return { items };
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    // What follows the plain words is a quotation from the file, which may hold a key.
    const reason = /^[a-z ,;]*/i.exec(error.reason)?.[0].trim();
    return { problem: `not valid YAML: ${reason}`, offset: error.mark?.position ?? 0 };
  }
}

/** Any YAML or JSON value, or nothing if it cannot be read. */
export function parseValue(source: string): unknown {
  try {
    return constructFromEvents(parseEvents(source, {}), { source, ...OPTIONS })[0];
  } catch {
    return undefined;
  }
}

type Place = { -readonly [Key in keyof Omit<ParsedItem, "data">]: ParsedItem[Key] };

/** Inside the document and its list. */
const ITEM_DEPTH = 2;

function placesIn(events: readonly Event[], source: string): Place[] {
  const places: Place[] = [];
  let place: Place = { start: 0 };
  let depth = 0;
  let childCount = 0;
  for (const [index, event] of events.entries()) {
    if (event.type === EVENT_ID.POP) {
      depth--;
      continue;
    }
    if (depth === ITEM_DEPTH) {
      place = placeOf(event, place.start);
      places.push(place);
      childCount = 0;
    } else if (depth === ITEM_DEPTH + 1 && childCount++ % 2 === 0) {
      const isDisabled =
        event.type === EVENT_ID.SCALAR && getScalarValue(source, event) === "disabled";
      if (isDisabled) place.disabledAt = rangeOf(events[index + 1], place.start);
    }
    if (event.type !== EVENT_ID.SCALAR && event.type !== EVENT_ID.ALIAS) depth++;
  }
  return places;
}

/** An empty item has no place of its own, and takes that of the one before. */
function placeOf(event: Event, earlierStart: number): Place {
  if (event.type === EVENT_ID.MAPPING) {
    return { start: event.start, style: event.style === COLLECTION_STYLE.FLOW ? "flow" : "block" };
  }
  if (event.type === EVENT_ID.SEQUENCE) return { start: event.start };
  return { start: rangeOf(event, 0)?.[0] ?? earlierStart };
}

function rangeOf(event: Event | undefined, origin: number): [number, number] | undefined {
  if (event?.type === EVENT_ID.ALIAS) {
    return [event.anchorStart - "*".length - origin, event.anchorEnd - origin];
  }
  if (event?.type !== EVENT_ID.SCALAR || event.valueStart < 0) return undefined;
  const quoteLength = event.style === SCALAR_STYLE.PLAIN ? 0 : 1;
  return [event.valueStart - quoteLength - origin, event.valueEnd + quoteLength - origin];
}
