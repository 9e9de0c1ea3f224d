const schema = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const tool = { name: "weather", description: "Looks it up." };
const call = { name: "weather", arguments: '{"city":"Oslo"}' };
const common = { model: "m", stream: false, temperature: 0.5, top_p: 0.9 };
const sampling = { stop: ["END"], seed: 1, n: 1, logit_bias: { 5: 1 }, presence_penalty: 0.1 };
const PIXELS = "iVBORw0KGgo=";
const image = `data:image/png;base64,${PIXELS}`;

/** For each client API, a valid request that uses most of its fields. Each mentions Oslo. */
export const REQUEST_BODIES = {
  "/v1/chat/completions": {
    ...common,
    ...sampling,
    max_tokens: 16,
    user: "eve",
    cache_salt: "salt",
    logprobs: true,
    top_logprobs: 1,
    messages: [
      { role: "system", content: "Be brief." },
      {
        role: "user",
        name: "eve",
        content: [
          { type: "text", text: "Oslo?" },
          { type: "image_url", image_url: { url: image } },
        ],
      },
      {
        role: "assistant",
        content: null,
        tool_calls: [{ id: "c1", type: "function", function: call }],
      },
      { role: "tool", tool_call_id: "c1", content: "Rain." },
    ],
    tools: [{ type: "function", function: { ...tool, parameters: schema } }],
    tool_choice: { type: "function", function: { name: "weather" } },
    response_format: { type: "json_schema", json_schema: { name: "place", schema } },
  },
  "/v1/completions": {
    ...common,
    ...sampling,
    prompt: "Oslo is",
    max_tokens: 16,
    user: "eve",
    echo: false,
  },
  "/v1/responses": {
    ...common,
    max_output_tokens: 16,
    instructions: "Be brief.",
    store: false,
    metadata: { run: "1" },
    reasoning: { effort: "low" },
    input: [
      {
        role: "user",
        content: [
          { type: "input_text", text: "Oslo?" },
          { type: "input_image", image_url: image },
        ],
      },
      { type: "message", role: "assistant", content: [{ type: "output_text", text: "Wait." }] },
      { type: "function_call", call_id: "c1", ...call },
      { type: "function_call_output", call_id: "c1", output: "Rain." },
    ],
    tools: [{ type: "function", ...tool, parameters: schema }],
    tool_choice: "auto",
    text: { format: { type: "json_schema", name: "place", schema } },
  },
  "/v1/messages": {
    ...common,
    max_tokens: 16,
    stop_sequences: ["END"],
    metadata: { user_id: "eve" },
    system: [{ type: "text", text: "Be brief.", cache_control: { type: "ephemeral" } }],
    messages: [
      {
        role: "user",
        content: [
          { type: "text", text: "Oslo?" },
          { type: "image", source: { type: "base64", media_type: "image/png", data: PIXELS } },
        ],
      },
      {
        role: "assistant",
        content: [
          { type: "thinking", thinking: "Hm.", signature: "s" },
          { type: "tool_use", id: "c1", name: "weather", input: { city: "Oslo" } },
        ],
      },
      {
        role: "user",
        content: [
          { type: "tool_result", tool_use_id: "c1", content: [{ type: "text", text: "Rain." }] },
        ],
      },
    ],
    tools: [{ ...tool, input_schema: schema }],
    tool_choice: { type: "tool", name: "weather" },
  },
};
