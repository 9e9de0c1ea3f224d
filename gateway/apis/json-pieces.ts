import { isJsonObject } from "../../proto/support/json.ts";
import type { GenerationEvent } from "../core/events.ts";
import type { Renderer } from "./api.ts";

const STRING_PIECE_LENGTH = 8 * 1024;

/** One that can give a whole reply before it is serialised, so that a long one can leave in pieces. */
export interface BodyRenderer extends Renderer {
  body?(events: readonly GenerationEvent[]): object;
}

/** A value as JSON, with the items of each list apart. A list of one is looked into. */
export function* jsonPieces(value: unknown): Generator<string, void, undefined> {
  if (Array.isArray(value)) {
    yield "[";
    for (const [index, item] of value.entries()) {
      if (value.length === 1) yield* jsonPieces(item);
      else yield (index > 0 ? "," : "") + JSON.stringify(item ?? null);
    }
    yield "]";
  } else if (isJsonObject(value) && !("toJSON" in value)) {
    yield "{";
    const fields = Object.entries(value).filter(([, field]) => field !== undefined);
    for (const [index, [name, field]] of fields.entries()) {
      yield `${index > 0 ? "," : ""}${JSON.stringify(name)}:`;
      yield* jsonPieces(field);
    }
    yield "}";
  } else if (typeof value === "string") {
    yield '"';
    // A surrogate pair that is parted becomes two escapes, which read as the same character.
    for (let at = 0; at < value.length; at += STRING_PIECE_LENGTH) {
      yield JSON.stringify(value.slice(at, at + STRING_PIECE_LENGTH)).slice(1, -1);
    }
    yield '"';
  } else {
    yield JSON.stringify(value ?? null);
  }
}
