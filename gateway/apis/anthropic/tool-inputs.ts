import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { Fifo } from "../../core/fifo.ts";
import { objectSourcesIn } from "../../core/json-scan.ts";
import type { JsonObject } from "../../core/request.ts";
import type { BodySource } from "../api.ts";

/** The body, its messages, one message, its content and one block. */
const INPUT_DEPTH = 5;
const NUMBER = /-?\d[\d.eE+-]*/g;
/** A number too large for a double comes back out as null. */
const MAY_HOLD_NUMBER = /[:,[](-?\d|null)/;

/** This API alone sends earlier calls' arguments as objects. Their numbers must not change on the way. */
export class ToolInputs {
  readonly #body: BodySource | undefined;
  /** By what parsing made of them. Two can differ only in digits that it lost. */
  #sources: Map<string, Fifo<string>> | undefined;

  constructor(body: BodySource | undefined) {
    this.#body = body;
  }

  /** To be called in the order of the body. */
  textOf(input: JsonObject): string {
    const text = JSON.stringify(input);
    if (!MAY_HOLD_NUMBER.test(text)) return text;
    this.#sources ??= sourcesIn(this.#body?.text ?? "");
    const source = this.#sources.get(sha256Hex(text))?.take() ?? text;
    return numbersIn(source) === numbersIn(text) ? text : source;
  }
}

function sourcesIn(bodyText: string): Map<string, Fifo<string>> {
  const sources = new Map<string, Fifo<string>>();
  for (const source of objectSourcesIn(bodyText, "input", INPUT_DEPTH)) {
    const key = keyOf(source);
    const alike = sources.get(key) ?? new Fifo<string>();
    alike.push(source);
    sources.set(key, alike);
  }
  return sources;
}

/** A digest, since a Map compares long keys of one length with each other in full. */
function keyOf(source: string): string {
  try {
    return sha256Hex(JSON.stringify(JSON.parse(source)));
  } catch {
    // The first value of a repeated key was never checked for depth, and is not in the request.
    return "";
  }
}

function numbersIn(json: string): string | undefined {
  return json.match(NUMBER)?.join();
}
