import type { ToolRules } from "../../identity/caller.ts";
import type { Label } from "../labels/label.ts";
import { recipientsOfHost } from "../labels/recipients.ts";
import { mayRelease } from "../labels/release-check.ts";
import type { LinkRules } from "./inert-words.ts";

/** A link may go where a call with its URL could. A key that lists no tools goes by its user's other keys. */
export function linkRulesOf(label: Label, own: ToolRules, users: ToolRules | undefined): LinkRules {
  const { policies } = own.policies.some(({ tools }) => tools) ? own : (users ?? own);
  const rules = policies.flatMap(({ tools = {} }) => Object.values(tools));
  return {
    isAllowed(host) {
      const recipients = recipientsOfHost(rules, host);
      return recipients.length > 0 && mayRelease(label, recipients);
    },
  };
}
