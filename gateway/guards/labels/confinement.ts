import { type Node, parseTree } from "jsonc-parser";
import type { Confine, Confinement } from "../../../proto/config/confine.ts";
import { isPattern, matchesPattern } from "../../../proto/support/name-pattern.ts";
import type { ToolRules } from "../../identity/caller.ts";
import { findTool } from "./rule-lookup.ts";

const MAX_MATCHED_LENGTH = 1024;
const MAX_NUMBER_LENGTH = 64;

/** Every entry of a token's grant that bears on the tool. Some agents mend the case of its name. */
export function grantedConfines({ confined }: ToolRules, tool: string): Confine[] {
  return Object.entries(confined ?? {})
    .filter(([key]) => matchesPattern(key.toLowerCase(), tool.toLowerCase()))
    .map(([, confine]) => confine);
}

/** The arguments whose values may be known only at dispatch: a handle's text, or a built query. */
export function filledAtDispatch({ policies }: ToolRules, tool: string): string[] {
  return policies.flatMap((policy) => {
    const { handleArguments = [], query } = findTool(policy, tool)?.rule ?? {};
    return [...handleArguments, ...Object.keys(query?.arguments ?? {})];
  });
}

/**
 * The first argument that is outside its confinement. `json` must be one object with no repeated
 * key, and is taken as text because parsing rounds its numbers.
 */
export function strayArgument(json: string, confines: readonly Confine[]): string | undefined {
  if (confines.length === 0) return undefined;
  const root = parseTree(json);
  const isStray = ([path, confinement]: [string, Confinement]): boolean => {
    const node = nodeAt(root, path.split("."));
    if (node === "unclear") return true;
    if (node === undefined) return !confinement.optional;
    const items = node.type === "array" && confinement.list ? (node.children ?? []) : [node];
    // Many tools take an empty list for no filter at all.
    return items.length === 0 || !items.every((item) => allows(confinement, item, json));
  };
  return confines.flatMap((confine) => Object.entries(confine)).find(isStray)?.[0];
}

/** It is unclear if a tool could find the argument elsewhere, such as in a list or in JSON text. */
function nodeAt(node: Node | undefined, path: readonly string[]): Node | "unclear" | undefined {
  const [step, ...rest] = path;
  if (step === undefined || node === undefined) return node;
  if (node.type !== "object") return "unclear";
  const spellings = path.map((_, index) => fold(path.slice(0, index + 1).join("")));
  let found: Node | undefined;
  for (const { children: [key, value] = [] } of node.children ?? []) {
    if (key?.value === step) found = value;
    else if (spellings.includes(fold(key?.value))) return "unclear";
  }
  return nodeAt(found, rest);
}

/** Go's decoder takes `REPO` for `repo`, and protobuf's takes `repoName` for `repo_name`. */
function fold(key: string): string {
  const cased = key.normalize("NFKC").toUpperCase().toLowerCase();
  return cased.replace(/[^\p{L}\p{N}]/gu, "");
}

function allows({ values, patterns, min, max }: Confinement, node: Node, json: string): boolean {
  const { value, type, offset, length } = node;
  if (type === "number" && !isExact(json.slice(offset, offset + length))) return false;
  if (min !== undefined || max !== undefined) {
    return type === "number" && value >= (min ?? 0) && value <= (max ?? Number.MAX_SAFE_INTEGER);
  }
  if (values?.includes(value)) return true;
  return type === "string" && (patterns ?? []).some((pattern) => fits(pattern, value));
}

/** A tool that reads decimals would take 500.00000000000000001 for more than 500. */
function isExact(literal: string): boolean {
  const digitsOf = (text: string): string => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
  return literal.length <= MAX_NUMBER_LENGTH && digitsOf(literal) === digitsOf(`${+literal}`);
}

function fits(pattern: string, value: string): boolean {
  if (value.length > MAX_MATCHED_LENGTH || value.includes("..")) return false;
  const wanted = pattern.split("/");
  const parts = value.split("/");
  const isDeep = wanted.at(-1) === "**";
  if (isDeep ? parts.length < wanted.length : parts.length !== wanted.length) return false;
  return parts.every((part, index) => partFits(wanted[index] ?? "*", part));
}

/** A wildcard stands for no separator, and starts no option or hidden file. Windows drops a final dot. */
function partFits(wanted: string, part: string): boolean {
  if (!isPattern(wanted)) return wanted === part;
  if (part === "" || part.endsWith(".") || (/^[.-]/.test(part) && wanted.startsWith("*"))) {
    return false;
  }
  const separators = wanted.replace(/[\w.*-]/g, "");
  return matchesPattern(wanted, part) && part.replace(/[\w.-]/g, "") === separators;
}
