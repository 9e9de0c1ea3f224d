import type { RecipientLookup, ToolRule } from "../../../proto/config/tools.ts";
import type { JsonObject } from "../../core/request.ts";

const MAX_HOST_LENGTH = 253;
/** No user name, escape, backslash or white space: URL parsers disagree on the host around those. */
const PLAIN_URL = /^https?:\/\/([\w.-]+)(?::\d{1,5})?(?:[/?#][^\s\\\p{Cc}]*)?$/iu;
/** One bare address. Mail servers can route on a `%`, a `!` or quotes in the local part. */
const PLAIN_ADDRESS = /^[\w.+'=-]+@([\w.-]+)$/;

/** Everyone that a call would reach, or nothing if that cannot be told for certain. */
export function recipientsOf({ recipient }: ToolRule, args: JsonObject): string[] | undefined {
  if (typeof recipient === "string") return [recipient];
  const names = [recipient.argument].flat();
  if (Object.keys(args).some((key) => isOtherSpelling(key, names))) return undefined;

  const values = names.flatMap((name) => (Object.hasOwn(args, name) ? (args[name] ?? []) : []));
  const recipients = values.map((value) => recipientOf(value, recipient));
  const isResolved = recipients.length > 0 && recipients.every((found) => found !== undefined);
  return isResolved ? [...new Set(recipients)] : undefined;
}

/** Some JSON decoders match keys in any case, and would take `URL` for `url`. */
function isOtherSpelling(key: string, names: readonly string[]): boolean {
  const fold = (text: string): string => text.toUpperCase().toLowerCase();
  return !names.includes(key) && names.some((name) => fold(name) === fold(key));
}

function recipientOf(value: unknown, { as, table }: RecipientLookup): string | undefined {
  if (typeof value !== "string") return undefined;
  const keys =
    as === "name" ? [value, "*"] : keysOfHost(as === "url" ? hostOf(value) : domainOf(value));
  const key = keys.find((candidate) => Object.hasOwn(table, candidate));
  return key === undefined ? undefined : table[key];
}

function hostOf(url: string): string | undefined {
  const written = PLAIN_URL.exec(url)?.[1]?.toLowerCase();
  // Such as 0x7f.1, which a parser reads as another address than the table would.
  return URL.parse(url)?.hostname === written ? written : undefined;
}

function domainOf(address: string): string | undefined {
  return PLAIN_ADDRESS.exec(address)?.[1]?.toLowerCase();
}

/** From the most exact to the least. */
function keysOfHost(host: string | undefined): string[] {
  if (host === undefined || host.length > MAX_HOST_LENGTH) return [];
  const parts = host.replace(/\.$/, "").split(".");
  if (parts.includes("")) return [];
  const wildcards = parts.map((_, index) => ["*", ...parts.slice(index + 1)].join("."));
  return [parts.join("."), ...wildcards];
}
