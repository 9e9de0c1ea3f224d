import { isJsonObject } from "../../../proto/support/json.ts";
import { BASE64, encodingsOf, HEX } from "../../core/encodings.ts";
import { NOT_SENT } from "../notices.ts";

const REDACTED = "[redacted]";
/** A shorter value is a version or a flag, and would turn up in results by chance. */
const MIN_SECRET_LENGTH = 6;

/** Takes credentials out of whatever a server says. */
export class Redactor {
  readonly #replacements: [spelling: string, replacement: string][];

  constructor(headers: Readonly<Record<string, string>>) {
    const secrets = Object.values(headers)
      .flatMap(secretsIn)
      .filter(({ length }) => length >= MIN_SECRET_LENGTH);
    const replacements = new Map([[NOT_SENT, REDACTED], ...secrets.flatMap(replacementsOf)]);
    this.#replacements = [...replacements].sort(([left], [right]) => right.length - left.length);
  }

  /** A copy of a JSON value, with every string and key cleaned. */
  clean<Value>(value: Value): Value {
    if (typeof value === "string") return this.#cleanText(value) as Value;
    if (Array.isArray(value)) return value.map((item) => this.clean(item)) as Value;
    if (typeof value === "number") {
      return this.#cleanText(String(value)) === String(value) ? value : (0 as Value);
    }
    if (!isJsonObject(value)) return value;
    const entries = Object.entries(value).map(([key, item]) => [this.clean(key), this.clean(item)]);
    return Object.fromEntries(entries);
  }

  #cleanText(text: string): string {
    return this.#replacements.reduce(
      (rest, [spelling, replacement]) => rest.replaceAll(spelling, replacement),
      text,
    );
  }
}

/** A server may echo just the token of `Bearer TOKEN`, one cookie's value, or a password. */
function secretsIn(header: string): string[] {
  const [, scheme, token = header] = /^([A-Za-z]+) +(\S+)$/.exec(header) ?? [];
  const pair = scheme?.toLowerCase() === "basic" ? Buffer.from(token, "base64").toString() : "";
  const assigned = Array.from(header.matchAll(/=\s*"?([^\s;,"=]+)/g), ([, value = ""]) => value);
  return [token, pair.slice(pair.indexOf(":") + 1), ...assigned];
}

function replacementsOf(secret: string): [string, string][] {
  const escaped = JSON.stringify(secret).slice(1, -1);
  const plain = [secret, escaped, escaped.replaceAll("/", "\\/"), encodeURIComponent(secret)];
  const encoded = [HEX, BASE64]
    .flatMap((alphabet) => encodingsOf(Buffer.from(secret), alphabet))
    .flatMap((text) => [text, text.toUpperCase(), text.replaceAll("+", "-").replaceAll("/", "_")]);
  return [
    ...plain.map((spelling): [string, string] => [spelling, REDACTED]),
    // Of the same length and alphabet, so that an image or a file still decodes.
    ...encoded.map((spelling): [string, string] => [spelling, "A".repeat(spelling.length)]),
  ];
}
