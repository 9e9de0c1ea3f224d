import { isJsonObject } from "../../../proto/support/json.ts";
import { parseStrictly } from "../../core/strict-json.ts";
import type { ToolRules } from "../../identity/caller.ts";
import type { Label } from "./label.ts";
import { recipientsOf } from "./recipients.ts";
import { failedCheck } from "./release-check.ts";

export interface ProposedCall {
  readonly name: string;
  readonly arguments: string;
}

/** It holds only names from the config, and so may be logged. */
export interface CallVerdict {
  readonly tool?: string;
  readonly recipients?: readonly string[];
  /** Absent if the call is admitted. */
  readonly rule?: string;
}

export function judgeCall(call: ProposedCall, label: Label, rules: ToolRules): CallVerdict {
  const { tables, granted } = rules;
  const entries = tables.flatMap((table) =>
    Object.hasOwn(table, call.name) ? (table[call.name] ?? []) : [],
  );
  if (entries.length < tables.length || call.name === "") return { rule: "unregistered_tool" };
  const tool = entries.length > 0 ? call.name : undefined;
  if (granted?.includes(call.name) === false) return { tool, rule: "tool_not_granted" };

  const { value: args, fault } = parseStrictly(call.arguments);
  if (fault === "repeated_key") return { tool, rule: "repeated_key" };
  if (!isJsonObject(args)) return { tool, rule: "invalid_arguments" };

  const reached = new Set<string>();
  for (const entry of entries) {
    const recipients = recipientsOf(entry, args);
    if (recipients === undefined) return { tool, rule: "unresolved_recipient" };
    const rule = failedCheck(label, { recipients, accepts: entry.accepts });
    if (rule !== undefined) return { tool, recipients, rule };
    for (const recipient of recipients) reached.add(recipient);
  }
  return { tool, recipients: [...reached] };
}
