import { hash } from "node:crypto";
import { z } from "zod";
import type { ToolRule } from "../../../proto/config/tools.ts";
import type { ToolRules } from "../../identity/caller.ts";
import { findTool } from "../labels/rule-lookup.ts";
import { argumentsIn, resourceIn } from "./resource-name.ts";

/** Two names that share a digest share their labels, which loosens neither. */
const DIGEST_LENGTH = 11;

const placeSchema = z.object({
  store: z.string(),
  isAbsolute: z.boolean(),
  /** A digest of each folder on the way to the item, and then its own. Empty for the whole store. */
  trail: z.array(z.string()),
});

export const accessSchema = z.object({ reads: z.array(placeSchema), writes: z.array(placeSchema) });

/** An item of a memory or file system, with all that lies below it. */
export type Place = z.output<typeof placeSchema>;
/** Where one call reads and writes. */
export type Access = z.output<typeof accessSchema>;

export function usesStores(rules: ToolRules | undefined): boolean {
  const tables = rules?.policies.map(({ tools = {} }) => tools) ?? [];
  return tables.some((tools) => Object.values(tools).some(({ reads, writes }) => reads ?? writes));
}

/** The rules for the tool `name` that say where it reads or writes. */
export function storeRulesOf({ policies }: ToolRules, name: string): ToolRule[] {
  return policies
    .flatMap((policy) => findTool(policy, name)?.rule ?? [])
    .filter(({ reads, writes }) => reads ?? writes);
}

export function accessOf(rules: readonly ToolRule[], argumentsJson: string): Access {
  const args = rules.length > 0 ? argumentsIn(argumentsJson) : undefined;
  const placesFor = (use: keyof Access): Place[] =>
    rules.flatMap((rule) => {
      const declared = rule[use];
      if (declared === undefined) return [];
      const { isAbsolute = false, segments = [] } = resourceIn(args, declared, rule) ?? {};
      return { store: declared.store, isAbsolute, trail: trailOf(segments) };
    });
  return { reads: placesFor("reads"), writes: placesFor("writes") };
}

export function wholeStore(store: string): Place {
  return { store, isAbsolute: false, trail: [] };
}

/** A store may ignore case, and may take a slash in a name for a folder. */
function trailOf(segments: readonly string[]): string[] {
  let digest = "";
  return segments
    .flatMap((segment) => segment.toLowerCase().split("/"))
    .map((segment) => {
      digest = hash("sha256", `${digest}/${segment}`, "base64url").slice(0, DIGEST_LENGTH);
      return digest;
    });
}
