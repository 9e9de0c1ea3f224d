import type { RecipientLookup, ToolRule } from "../../../proto/config/tools.ts";
import type { JsonObject } from "../../core/request.ts";
import { valuesAt, valuesNamed } from "./argument-paths.ts";

const MAX_HOST_LENGTH = 253;
/** No user name, escape, backslash or white space: URL parsers disagree on the host around those. */
const PLAIN_URL = /^https?:\/\/([\w.-]+)(?::\d{1,5})?(?:[/?#][^\s\\\p{Cc}]*)?$/iu;
/** One bare address. Mail servers can route on a `%`, a `!` or quotes in the local part. */
const PLAIN_ADDRESS = /^[\w.+'=-]+@([\w.-]+)$/;

/** Everyone that a call would reach, or nothing if that cannot be told for certain. */
export function recipientsOf(
  { recipient }: ToolRule,
  args: JsonObject,
  hasPatterns = false,
): string[] | undefined {
  if (typeof recipient === "string") return [recipient];
  const paths = [recipient.argument].flat();
  // In a policy with neither, a dot may be part of a name.
  const isNested = hasPatterns || recipient.default !== undefined;
  const values = isNested ? valuesAt(args, paths) : valuesNamed(args, paths);
  if (values === undefined) return undefined;
  const recipients =
    values.length > 0 ? values.map((value) => recipientOf(value, recipient)) : [recipient.default];
  return recipients.every((found) => found !== undefined) ? [...new Set(recipients)] : undefined;
}

/** Whom a link to `host` reaches, by each of these rules that sorts URLs and has it in its table. */
export function recipientsOfHost(rules: readonly ToolRule[], host: string): string[] {
  return rules.flatMap(({ recipient }) => {
    const sortsUrls = typeof recipient !== "string" && recipient.as === "url";
    return (sortsUrls && recipientOf(`https://${host}`, recipient)) || [];
  });
}

export function recipientOf(value: unknown, { as, table }: RecipientLookup): string | undefined {
  if (typeof value !== "string") return undefined;
  const key = keysOf(value, as).find((candidate) => Object.hasOwn(table, candidate));
  return key === undefined ? undefined : table[key];
}

function keysOf(value: string, as: RecipientLookup["as"]): string[] {
  if (as === "name") return [value, "*"];
  if (as === "url") return keysOfHost(hostOf(value));
  const domains = keysOfHost(domainOf(value));
  return domains.length > 0 ? [value.toLowerCase().replace(/\.$/, ""), ...domains] : [];
}

/** Nothing unless every parser would find the same host. */
export function hostOf(url: string): string | undefined {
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
