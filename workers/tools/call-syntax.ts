export const OPEN_TAG = "<tool_call>";
export const CLOSE_TAG = "</tool_call>";

/** How calls are written: by Qwen and Hermes, by Llama 3, and by Mistral. */
export const CALL_FORMS = {
  tagged: {
    open: OPEN_TAG,
    between: CLOSE_TAG + OPEN_TAG,
    close: CLOSE_TAG,
    argumentsKey: "arguments",
  },
  bare: { open: "", between: "; ", close: "", argumentsKey: "parameters" },
  list: { open: "[", between: ", ", close: "]", argumentsKey: "arguments" },
} as const;

export type CallSyntax = keyof typeof CALL_FORMS;

/** Judges by how a template describes tools to its model. */
export function callSyntaxIn(promptWithTools: string): CallSyntax {
  if (promptWithTools.includes(OPEN_TAG)) return "tagged";
  return promptWithTools.includes("[AVAILABLE_TOOLS]") ? "list" : "bare";
}
