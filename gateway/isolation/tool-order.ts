import type { ChatInput, Tool } from "../core/request.ts";

const textsOfTools = new WeakMap<Tool, string>();

/**
 * Puts the tools that open a registered list before a request's others, in their registered order.
 * An agent sorts a user's own tools in among the common ones, and nothing after the first of them
 * could be shared. No tool is added, left out or changed, and the others keep their order.
 */
export function withRegisteredToolsFirst(
  input: ChatInput,
  toolSets: readonly (readonly Tool[])[],
): ChatInput {
  const { tools } = input;
  if (tools.length < 2 || toolSets.length === 0) return input;
  const byName = new Map(tools.map((tool) => [tool.name, tool]));
  // Which of two tools with one name counts may depend on their order.
  if (byName.size < tools.length) return input;

  const runs = toolSets.map((set) => offeredRunOf(set, byName));
  const length = runs.reduce((most, run) => Math.max(most, run.length), 0);
  const longest = runs.filter((run) => run.length === length);
  if (longest.some((run) => run.every((tool, index) => tool === tools[index]))) return input;
  return { ...input, tools: [...new Set([...(longest[0] ?? []), ...tools])] };
}

/** The request's own copies of a list's tools, up to the first that it lacks or defines otherwise. */
function offeredRunOf(registered: readonly Tool[], byName: ReadonlyMap<string, Tool>): Tool[] {
  const run: Tool[] = [];
  for (const tool of registered) {
    const offered = byName.get(tool.name);
    if (offered === undefined || textOf(offered) !== textOf(tool)) break;
    run.push(offered);
  }
  return run;
}

function textOf(tool: Tool): string {
  const text = textsOfTools.get(tool) ?? JSON.stringify(tool);
  textsOfTools.set(tool, text);
  return text;
}
