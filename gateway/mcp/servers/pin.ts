import type { McpServer } from "../../../proto/config/mcp.ts";
import { canonicalJson } from "../../../proto/support/json.ts";
import { definitionOf, digestOfTool, type PinnedServer, type PinnedTool } from "./lock-file.ts";
import { REDACTED } from "./redactor.ts";
import { ServerFailure } from "./server-failure.ts";
import { ToolServer } from "./tool-server.ts";

export interface Change {
  readonly server: string;
  /** Absent where the server itself has come, gone or moved. */
  readonly tool?: string;
  readonly kind: "added" | "removed" | "changed";
  readonly fields: readonly { field: string; before?: unknown; after?: unknown }[];
}

/** What a server offers now, under each of its credentials. */
export async function fetchPins(
  settings: McpServer,
  token?: string,
  onMalformed?: (tool: string) => void,
): Promise<PinnedServer> {
  const server = new ToolServer(settings);
  const tools = new Map<string, PinnedTool>();
  try {
    for (const tenant of Object.keys(settings.tenantHeaders ?? { "": {} })) {
      const listing = await server.list({ tenant, holder: tenant, token }, 0);
      for (const name of listing.malformedNames) onMalformed?.(name);
      for (const tool of listing.tools) {
        if (tool.name.includes(REDACTED)) {
          const reason =
            "a header's value is in a tool's name; if it is no secret, move it to plainHeaders";
          throw new ServerFailure("failed", reason);
        }
        const sha256 = digestOfTool(tool);
        if ((tools.get(tool.name)?.sha256 ?? sha256) !== sha256) {
          const reason = "it defines one tool in two ways; give each tenant an entry of its own";
          throw new ServerFailure("failed", reason);
        }
        tools.set(tool.name, { sha256, definition: definitionOf(tool) });
      }
    }
  } finally {
    await server.close();
  }
  const sorted = [...tools].sort(([left], [right]) => (left < right ? -1 : 1));
  return { url: settings.url, tools: Object.fromEntries(sorted) };
}

export function changesOf(server: string, before?: PinnedServer, after?: PinnedServer): Change[] {
  const changes: Change[] = [];
  if (before?.url !== after?.url) {
    const fields = [{ field: "url", before: before?.url, after: after?.url }];
    changes.push({ server, kind: kindOf(before, after), fields });
  }
  const [oldTools, newTools] = [before, after].map(
    (each) => new Map(Object.entries(each?.tools ?? {})),
  );
  for (const tool of Object.keys({ ...before?.tools, ...after?.tools })) {
    const [old, current] = [oldTools?.get(tool), newTools?.get(tool)];
    if (old?.sha256 === current?.sha256) continue;
    const fields = Object.keys({ ...old?.definition, ...current?.definition })
      .map((field) => ({
        field,
        before: old?.definition[field],
        after: current?.definition[field],
      }))
      .filter(
        (each) => each.field !== "name" && canonicalJson(each.before) !== canonicalJson(each.after),
      );
    changes.push({ server, tool, kind: kindOf(old, current), fields: current ? fields : [] });
  }
  return changes;
}

function kindOf(before: object | undefined, after: object | undefined): Change["kind"] {
  if (before === undefined) return "added";
  return after === undefined ? "removed" : "changed";
}
