import { matchesPattern } from "../support/name-pattern.ts";
import { isSafeLocation, isUrl } from "./issuers.ts";
import { OWN_SERVER } from "./mcp.ts";
import type { Mistake } from "./mistake.ts";
import { READER_ROLE } from "./policies.ts";
import type { ConfigFile } from "./schema.ts";
import type { ToolRule, ToolTable } from "./tools.ts";

const DISPATCH_KEYS = ["approval", "waivable", "handle", "handleArguments"] as const;

/** Mistakes between tool dispatch and the rest of a config. */
export function* checkMcp(config: ConfigFile): Generator<Mistake> {
  const { mcpServers, mcp, issuers, models } = config;
  for (const [name, { exchange }] of Object.entries(mcpServers)) {
    if (exchange === undefined || Object.hasOwn(issuers, exchange.issuer)) continue;
    yield { path: ["mcpServers", name, "exchange", "issuer"], message: "no issuer has this name" };
  }
  for (const [index, name] of mcp.signIn?.issuers.entries() ?? []) {
    const location = issuers[name]?.issuer ?? "";
    if (isUrl(location) && isSafeLocation(location)) continue;
    const message = "expected the name of an issuer whose `issuer` is an https:// URL";
    yield { path: ["mcp", "signIn", "issuers", index], message };
  }
  if (mcp.reader && models[mcp.reader.model]?.role !== READER_ROLE) {
    yield { path: ["mcp", "reader", "model"], message: "expected a model that has role: reader" };
  }
  yield* checkRules(config);
}

function* checkRules({ mcpServers, policies, admin }: ConfigFile): Generator<Mistake> {
  const hasServers = Object.keys(mcpServers).length > 0;
  for (const [name, { tools = {} }] of Object.entries(policies)) {
    for (const [tool, rule] of Object.entries(tools)) {
      yield* checkHolding(rule, tools, ["policies", name, "tools", tool]);
      for (const key of DISPATCH_KEYS.filter((each) => rule[each])) {
        const path = ["policies", name, "tools", tool, key];
        if (!hasServers) {
          yield { path, message: "this needs the gateway to dispatch the tool; add mcpServers" };
        } else if (key === "handle" && tool.startsWith(`${OWN_SERVER}__`)) {
          yield { path, message: "the gateway's own tools cannot return a handle" };
        } else if (admin === undefined && (key === "approval" || key === "waivable")) {
          yield { path, message: "approvers sign in to the admin listener; add admin" };
        }
      }
    }
  }
}

function* checkHolding(rule: ToolRule, tools: ToolTable, path: string[]): Generator<Mistake> {
  for (const key of ["operationArgument", "precondition"] as const) {
    if (rule[key] === undefined || rule.approval || rule.waivable) continue;
    yield { path: [...path, key], message: "this is for held calls; add approval or waivable" };
  }
  const reader = rule.precondition?.tool;
  if (reader && !Object.keys(tools).some((pattern) => matchesPattern(pattern, reader))) {
    yield { path: [...path, "precondition", "tool"], message: "this policy lists no such tool" };
  }
}
