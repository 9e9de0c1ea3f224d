import { z } from "zod";
import {
  fieldsOf,
  type Query,
  type Release,
  type ResultField,
  type Scalar,
  scalarSchema,
} from "../../../proto/config/release.ts";
import type { ToolRule } from "../../../proto/config/tools.ts";
import { canonicalJson, isJsonObject, parseJson } from "../../../proto/support/json.ts";
import type { JsonObject } from "../../core/request.ts";
import type { ToolPolicy, ToolRules } from "../../identity/caller.ts";
import { digestOf } from "../../state/records/records.ts";
import type { ProposedCall } from "../labels/call-verdict.ts";
import { type Label, storedLabelSchema } from "../labels/label.ts";
import { mayRelease } from "../labels/release-check.ts";
import { findTool } from "../labels/rule-lookup.ts";

export const keptFieldSchema = z.object({
  value: scalarSchema,
  /** Of the result, and of all that the planner had seen when it came. */
  label: storedLabelSchema,
});

export type KeptField = z.output<typeof keptFieldSchema>;

/** What the gateway has itself received from tools in one session, by `Slot.key`. */
export type KeptFields = Readonly<Record<string, KeptField>>;

/** One field that some query takes, for one recipient. */
export interface Slot extends ResultField {
  readonly key: string;
  readonly recipient: string;
  readonly release: Release | undefined;
}

export interface BuiltQuery {
  readonly args: JsonObject;
  readonly labels: readonly Label[];
  /** Those that give these very arguments. The release check is lifted for no other rule. */
  readonly queries: readonly Query[];
}

/** The fields of this tool's results that any query takes. */
export function slotsOf({ policies }: ToolRules, tool: string): Slot[] {
  return policies.flatMap((policy) =>
    Object.values(policy.tools ?? {}).flatMap((rule) =>
      (rule.query ? fieldsOf(rule.query) : [])
        .filter((field) => field.tool === tool)
        .map((field) => slotOf(field, rule, policy)),
    ),
  );
}

/** What a result puts in a slot. One that may not be used changes nothing, or it would be a choice. */
export function fieldIn(result: unknown, label: Label, slot: Slot): KeptField | undefined {
  let found = result;
  for (const key of slot.path?.split(".") ?? []) {
    found = isJsonObject(found) && Object.hasOwn(found, key) ? found[key] : undefined;
  }
  const value = scalarSchema.safeParse(found).data;
  return value !== undefined && mayFill({ value, label }, slot) ? { value, label } : undefined;
}

/** Nothing unless some policy has a query for the tool, and every field of it is there. */
export function buildQuery(
  { policies }: ToolRules,
  tool: string,
  kept: KeptFields,
): BuiltQuery | undefined {
  const all = policies.flatMap((policy) => {
    const rule = findTool(policy, tool)?.rule;
    return (rule && buildOne(rule, policy, kept)) ?? [];
  });
  const [first] = all;
  if (first === undefined) return undefined;
  const alike = all.filter(({ args }) => canonicalJson(args) === canonicalJson(first.args));
  return {
    args: first.args,
    labels: alike.flatMap(({ labels }) => labels),
    queries: alike.flatMap(({ queries }) => queries),
  };
}

/** Those that dispatch will follow for a proposed call. None if the model has given it arguments. */
export function queriesFor(call: ProposedCall, { policies }: ToolRules): Query[] {
  const queries = policies.flatMap((policy) => findTool(policy, call.name)?.rule.query ?? []);
  return queries.length > 0 && isBareCall(parseJson(call.arguments)) ? queries : [];
}

/** A model calls such a tool with no arguments. */
export function isBareCall(args: unknown): boolean {
  return isJsonObject(args) && Object.keys(args).length === 0;
}

function buildOne(rule: ToolRule, policy: ToolPolicy, kept: KeptFields): BuiltQuery | undefined {
  const { query } = rule;
  if (query === undefined) return undefined;
  const entries: [string, Scalar][] = [];
  const labels: Label[] = [];
  for (const [argument, source] of Object.entries(query.arguments)) {
    if (typeof source !== "object") {
      entries.push([argument, source]);
      continue;
    }
    const slot = slotOf(source, rule, policy);
    const field = kept[slot.key];
    if (field === undefined || !mayFill(field, slot)) return undefined;
    entries.push([argument, field.value]);
    labels.push(field.label);
  }
  return { args: Object.fromEntries(entries), labels, queries: [query] };
}

function slotOf({ tool, path }: ResultField, rule: ToolRule, policy: ToolPolicy): Slot {
  const recipient = String(rule.recipient);
  const release = findTool(policy, tool)?.rule.release;
  const isReleased = release?.to === recipient && release.path === path;
  const key = digestOf("field", tool, path, recipient);
  return { tool, path, key, recipient, release: isReleased ? release : undefined };
}

function mayFill({ value, label }: KeptField, { recipient, release }: Slot): boolean {
  if (release === undefined) return mayRelease(label, [recipient]);
  const { schema } = release;
  if ("enum" in schema) return schema.enum.includes(value);
  const isWhole = typeof value === "number" && Number.isInteger(value);
  return isWhole && value >= schema.minimum && value <= schema.maximum;
}
