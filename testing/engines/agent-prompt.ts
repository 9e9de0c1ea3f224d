import { freshText } from "../../proto/support/filler-text.ts";

/** A public prompt of 8,000 characters with 15 tools, about the size of a coding agent's. */
export function agentPrompt() {
  const property = () => ({ type: "string", description: freshText(8) });
  const tools = Array.from({ length: 15 }, (_, index) => ({
    type: "function",
    function: {
      name: `tool_${index}`,
      description: freshText(30),
      parameters: {
        type: "object",
        properties: { path: property(), query: property() },
        required: ["path"],
      },
    },
  }));
  return { text: `${freshText(1600)}.`, tools };
}
