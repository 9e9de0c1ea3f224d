import type { Limits } from "../../../proto/config/limits.ts";
import { isJsonObject, parseJson } from "../../../proto/support/json.ts";
import type { TextPlaces } from "../../apis/text-places.ts";
import { GatewayError } from "../../core/errors.ts";
import { NUMBERS_IN_A_SPAN, type Outline, outlineOf } from "../../core/json-outline.ts";
import { RawText } from "../../core/raw-text.ts";
import type { JsonObject } from "../../core/request.ts";
import type { ByteAccount } from "../../limits/byte-budget.ts";
import type { JsonBody } from "../../pipeline/call.ts";
import { checkJsonBounds, checkJsonText, countValues } from "./json-bounds.ts";

/** A quote inside a string has a backslash before it, so this matches only at the start of one. */
const PLACEHOLDER = /(?<=[^\\]")\\u0000(\d+)/g;

/** The part of parsing that reads every byte. It is pure, so that another thread can do it. */
export function scanBody(bytes: Uint8Array, limits: Limits): Outline {
  let outline: Outline;
  try {
    outline = outlineOf(bytes);
  } catch {
    throw notJson();
  }
  checkJsonText(outline.json, bytes.length, limits);
  return outline;
}

export function parseBody(
  bytes: Buffer,
  limits: Limits,
  outline: Outline = scanBody(bytes, limits),
  account?: ByteAccount,
): JsonBody {
  const { body, valueBytes } = parseOutline(outline, limits);
  if (account) countValues(account, valueBytes, bytes.length);
  return bodyOf(bytes, outline, body);
}

export function parseOutline(
  outline: Outline,
  limits: Limits,
): { body: JsonObject; valueBytes: number } {
  const body = parseJson(outline.json);
  if (body === undefined) throw notJson();
  if (!isJsonObject(body))
    throw new GatewayError("invalid_json", "The body must be a JSON object.");
  return { body, valueBytes: checkJsonBounds(body, limits) };
}

/** `body` is the parsed outline. */
export function bodyOf(bytes: Buffer, outline: Outline, body: JsonObject): JsonBody {
  if (outline.spans.length === 0) return { body, text: outline.json, sizeBytes: bytes.length };
  return new OutlinedBody(bytes, outline, body);
}

function notJson(): GatewayError {
  return new GatewayError("invalid_json", "The body is not valid JSON in UTF-8.");
}

/** Puts the long strings back before anyone sees the body, so no placeholder leaves this class. */
class OutlinedBody implements JsonBody {
  readonly sizeBytes: number;
  readonly #bytes: Buffer;
  readonly #outline: Outline;
  readonly #isKept: Uint8Array;
  /** The first reader fills it in. */
  #unfilled: JsonObject | undefined;
  #filled: JsonObject | undefined;

  constructor(
    bytes: Buffer,
    outline: Outline,
    unfilled: JsonObject,
    readonly places?: TextPlaces,
  ) {
    this.sizeBytes = bytes.length;
    this.#bytes = bytes;
    this.#outline = outline;
    this.#isKept = new Uint8Array(outline.spans.length / NUMBERS_IN_A_SPAN);
    this.#unfilled = unfilled;
  }

  get body(): JsonObject {
    this.#filled ??= this.#fill(this.#takeUnfilled(), this.places);
    return this.#filled;
  }

  get text(): string {
    // Filling the body in finds out which are kept.
    void this.body;
    return this.#outline.json.replace(PLACEHOLDER, (_, index) =>
      this.#isKept[index] ? "" : this.#spanAt(Number(index)).json.toString(),
    );
  }

  keeping(places: TextPlaces): JsonBody {
    if (places === this.places) return this;
    return new OutlinedBody(this.#bytes, this.#outline, this.#takeUnfilled(), places);
  }

  #takeUnfilled(): JsonObject {
    const unfilled = this.#unfilled ?? JSON.parse(this.#outline.json);
    this.#unfilled = undefined;
    return unfilled;
  }

  #fill(holder: object, places: TextPlaces | undefined): JsonObject {
    const fields = holder as Record<string, unknown>;
    if (Array.isArray(holder)) {
      for (const item of holder) if (typeof item === "object" && item) this.#fill(item, places);
      return fields;
    }
    for (const key of Object.keys(fields)) {
      const value = fields[key];
      if (typeof value === "object" && value) {
        this.#fill(value, places?.under.get(key));
      } else if (typeof value === "string" && value.charCodeAt(0) === 0) {
        const index = Number(value.slice(1));
        const isKept = places?.under.get(key)?.isPlace === true;
        this.#isKept[index] = Number(isKept);
        fields[key] = isKept ? this.#spanAt(index) : this.#spanAt(index).toString();
      }
    }
    return fields;
  }

  #spanAt(index: number): RawText {
    const { spans, mended } = this.#outline;
    const at = index * NUMBERS_IN_A_SPAN;
    const json = this.#bytes.subarray(spans[at], spans[at + 1]);
    const wellFormedJson =
      mended && spans[at + 3] ? Buffer.from(mended.buffer, spans[at], json.length) : json;
    return new RawText(json, spans[at + 2] as number, wellFormedJson);
  }
}
