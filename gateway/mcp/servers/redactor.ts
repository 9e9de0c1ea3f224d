import { BASE64, encodingsOf, HEX } from "../../../proto/support/encodings.ts";
import { isJsonObject } from "../../../proto/support/json.ts";
import { type Sized, sized } from "../answer-account.ts";
import { OWN_WORDS } from "../notices.ts";

export const REDACTED = "[redacted]";
/** A shorter value is a version or a flag, and would turn up in results by chance. */
const MIN_SECRET_LENGTH = 6;

/** Takes credentials, and words that only the gateway may say, out of whatever a server says. */
export class Redactor {
  /** Its first group is a secret in hex or base64. */
  readonly #pattern: RegExp;

  constructor(headerValues: readonly string[]) {
    const secrets = headerValues
      .flatMap(secretsIn)
      .filter(({ length }) => length >= MIN_SECRET_LENGTH)
      .sort((left, right) => right.length - left.length);
    const encoded = secrets.flatMap(encodedPatternsOf).join("|") || "(?!)";
    const plain = [...secrets, ...OWN_WORDS].map(escapedPatternOf).join("|");
    this.#pattern = new RegExp(`(${encoded})|${plain}`, "g");
  }

  /** A JSON value with every string and key cleaned. */
  clean<Value>(value: Value): Value {
    return this.cleanSized(value).value;
  }

  /** The search has serialised the value already, so its size costs nothing more. */
  cleanSized<Value>(value: Value): Sized<Value> {
    const json = JSON.stringify(value);
    const isClean = json.search(this.#pattern) < 0;
    return isClean ? { value, sizeBytes: json.length } : sized(this.#cleaned(value) as Value);
  }

  #cleaned(value: unknown): unknown {
    if (typeof value === "string") {
      // Of the same length and alphabet, so that an image or a file still decodes.
      return value.replace(this.#pattern, (_, encoded) =>
        encoded ? "A".repeat(encoded.length) : REDACTED,
      );
    }
    if (typeof value === "number") return String(value).search(this.#pattern) < 0 ? value : 0;
    if (Array.isArray(value)) return value.map((item) => this.#cleaned(item));
    if (!isJsonObject(value)) return value;
    return Object.fromEntries(
      Object.entries(value).map((entry) => this.#cleaned(entry) as [string, unknown]),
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

/** Each character but letters and digits may be escaped, as JSON or a URL would. */
function escapedPatternOf(secret: string): string {
  return secret.replace(/[^A-Za-z0-9]/g, (character) => {
    const hex = character.charCodeAt(0).toString(16).padStart(4, "0");
    const anyCase = (digits: string): string => `(?:${digits}|${digits.toUpperCase()})`;
    return String.raw`(?:\\{0,3}\u${hex}|%${anyCase(hex.slice(2))}|\\{1,2}u${anyCase(hex)})`;
  });
}

function encodedPatternsOf(secret: string): string[] {
  const bytes = Buffer.from(secret);
  const hex = encodingsOf(bytes, HEX);
  const base64 = encodingsOf(bytes, BASE64).map((text) =>
    text.replaceAll("+", "[+-]").replaceAll("/", "[/_]"),
  );
  return [...hex, ...hex.map((text) => text.toUpperCase()), ...base64];
}
