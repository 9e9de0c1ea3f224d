import { parseJson } from "../../../proto/support/json.ts";
import type { Block } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import { type ClientTool, type ClientTools, customInputOf } from "../tool-catalog.ts";
import type { OutputItem } from "./output-items.ts";

/** A call goes back as the kind of tool that the client defined, under the client's name for it. */
export function callItemOf(block: Block, clientTools: ClientTools): OutputItem {
  const { callId = freshId("call_"), name = "" } = block;
  const tool = clientTools.get(name) ?? { kind: "function", name };
  return ITEMS[tool.kind](callId, tool);
}

const ITEMS: Record<ClientTool["kind"], (callId: string, tool: ClientTool) => OutputItem> = {
  function: (call_id, { name, namespace }) => ({
    idPrefix: "fc",
    fields: (text = "") => ({ type: "function_call", call_id, name, namespace, arguments: text }),
    opening: () => [],
    delta: (delta) => [{ type: "response.function_call_arguments.delta", delta }],
    closing: (text) => [{ type: "response.function_call_arguments.done", name, arguments: text }],
  }),

  // Its text can be unwrapped only once it is whole.
  custom: (call_id, { name, namespace }) => ({
    idPrefix: "ctc",
    fields: (text = "") => {
      return { type: "custom_tool_call", call_id, name, namespace, input: customInputOf(text) };
    },
    opening: () => [],
    delta: () => [],
    closing: (text) => [
      { type: "response.custom_tool_call_input.delta", delta: customInputOf(text) },
      { type: "response.custom_tool_call_input.done", input: customInputOf(text) },
    ],
  }),

  search: (call_id) => ({
    idPrefix: "tsc",
    fields: (text = "{}") => {
      const query = parseJson(text) ?? text;
      return { type: "tool_search_call", call_id, execution: "client", arguments: query };
    },
    opening: () => [],
    delta: () => [],
    closing: () => [],
  }),
};
