import { expect, test } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { say } from "../../testing/gateway.ts";
import { CLIENT_APIS } from "./routes.ts";

const PRIVATE = "a-callers-words";
const schema = { type: "object", properties: { b: { type: "string" }, a: { type: "string" } } };
const weather = { name: "weather", description: "Looks it up." };
const IMAGE = "data:image/png;base64,AAAA";

function parse(api, body) {
  const limits = limitsSchema.parse({ maxMessages: 10 });
  return CLIENT_APIS.get(`/v1/${api}`).parse({ model: "m", ...body }, limits).request;
}

const parts = (type, ...texts) => texts.map((text) => ({ type, text }));

test("one conversation parses to the same input, key for key, on all three APIs", () => {
  const chat = parse("chat/completions", {
    messages: [
      { role: "system", content: "Be brief." },
      ...say([...parts("text", "Here?"), { type: "image_url", image_url: { url: IMAGE } }]),
      {
        role: "assistant",
        content: "Looking.",
        reasoning: "Hm.",
        tool_calls: [{ id: "c", function: { name: "weather", arguments: '{"b":"x"}' } }],
      },
      { role: "tool", tool_call_id: "c", content: "Warm." },
      ...say("Thanks."),
    ],
    tools: [{ type: "function", function: { ...weather, parameters: schema } }],
    tool_choice: { type: "function", function: { name: "weather" } },
    parallel_tool_calls: false,
    response_format: { type: "json_schema", json_schema: { schema } },
    reasoning_effort: "medium",
  });
  const responses = parse("responses", {
    instructions: "Be brief.",
    input: [
      ...say([...parts("input_text", "Here?"), { type: "input_image", image_url: IMAGE }]),
      { type: "reasoning", id: "rs_1", summary: parts("summary_text", "Hm.") },
      { role: "assistant", id: "msg_1", content: parts("output_text", "Look", "ing.") },
      { type: "function_call", arguments: '{"b":"x"}', name: "weather", call_id: "c" },
      { type: "function_call_output", call_id: "c", output: parts("input_text", "Warm.") },
      ...say("Thanks."),
    ],
    tools: [{ parameters: schema, strict: null, type: "function", ...weather }],
    tool_choice: { type: "function", name: "weather" },
    parallel_tool_calls: false,
    text: { format: { type: "json_schema", name: "response", schema } },
    reasoning: { effort: "medium" },
  });
  const messages = parse("messages", {
    system: parts("text", "Be ", "brief."),
    messages: [
      ...say([
        ...parts("text", "Here?"),
        { type: "image", source: { type: "base64", media_type: "image/png", data: "AAAA" } },
      ]),
      {
        role: "assistant",
        content: [
          { type: "thinking", thinking: "Hm.", signature: "" },
          ...parts("text", "Looking."),
          { type: "tool_use", input: { b: "x" }, name: "weather", id: "c" },
        ],
      },
      ...say([
        { type: "tool_result", tool_use_id: "c", content: "Warm." },
        ...parts("text", "Thanks."),
      ]),
    ],
    tools: [{ input_schema: schema, cache_control: { type: "ephemeral" }, ...weather }],
    tool_choice: { type: "tool", name: "weather", disable_parallel_tool_use: true },
    output_format: { type: "json_schema", schema },
    thinking: { type: "enabled", budget_tokens: 8000 },
  });
  expect(chat.input.messages).toHaveLength(5);
  expect(JSON.stringify(responses.input)).toBe(JSON.stringify(chat.input));
  expect(JSON.stringify(messages.input)).toBe(JSON.stringify(chat.input));
});

const BASE = { responses: { input: PRIVATE }, messages: { messages: say(PRIVATE) } };

test.each([
  [
    "responses",
    "instructions tools tool_choice text reasoning include previous_response_id background",
  ],
  ["messages", "system tools tool_choice thinking output_config metadata stop_sequences container"],
])("on %s, null means absent and unknown fields are extra", (api, names) => {
  const nulls = Object.fromEntries(names.split(" ").map((name) => [name, null]));
  const request = parse(api, { ...BASE[api], ...nulls, top_k: 5 });
  expect({ ...request, extraFields: {} }).toEqual(parse(api, BASE[api]));
  expect(request.extraFields.top_k).toBe(5);
});

const result = { type: "tool_result", tool_use_id: "c" };

test.each([
  [
    "responses",
    { previous_response_id: PRIVATE },
    "previous_response_not_found",
    "previous_response_id",
  ],
  ["responses", { conversation: { id: PRIVATE } }, "unsupported_parameter", "conversation"],
  ["responses", { prompt: { id: PRIVATE } }, "unsupported_parameter", "prompt"],
  ["responses", { input: [{ id: PRIVATE }] }, "item_not_found", "input[0]"],
  ["responses", { tool_choice: { type: PRIVATE } }, "unsupported_parameter", "tool_choice"],
  ["responses", { input: [{ type: [PRIVATE] }] }, "invalid_request", "input[0].type"],
  ["responses", { input: [] }, "invalid_request", "input"],
  ["responses", { input: Array(11).fill(0) }, "invalid_request", "input"],
  ["responses", { tools: Array(513).fill(0) }, "invalid_request", "tools"],
  [
    "responses",
    { tool_choice: { type: "function", name: PRIVATE } },
    "invalid_request",
    "tool_choice",
  ],
  [
    "messages",
    { messages: say([{ type: "text", text: [PRIVATE] }]) },
    "invalid_request",
    "messages[0].content[0].text",
  ],
  ["messages", { messages: Array(11).fill(0) }, "invalid_request", "messages"],
  ["messages", { messages: say(Array(11).fill(result)) }, "invalid_request", "messages"],
  ["messages", { tools: Array(513).fill(0) }, "invalid_request", "tools"],
  ["messages", { tool_choice: { type: "any" } }, "invalid_request", "tool_choice"],
])("%s refuses case %#, and quotes none of it", (api, fields, code, param) => {
  expect(() => parse(api, { ...BASE[api], ...fields })).toThrow(
    expect.objectContaining({ code, param, message: expect.not.stringContaining(PRIVATE) }),
  );
});
