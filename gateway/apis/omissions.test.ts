import { expect, test } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { policySchema } from "../../proto/config/policies.ts";
import { applyPolicy } from "../pipeline/policy.ts";
import { CLIENT_APIS } from "./routes.ts";

const limits = limitsSchema.parse({});
const caller = { identity: {}, policy: policySchema.parse({}) };
const engine = { allowedFields: new Set(), lacks: () => ({}) };
const offer = { name: "m", model: { task: "generate", engine } };
const user = (content) => ({ role: "user", content });

/** The field that a request is refused for, or else the list of what it loses. */
function fateOf(api, body) {
  try {
    const parsed = CLIENT_APIS.get(`/v1/${api}`).parse({ model: "m", ...body }, limits);
    applyPolicy(parsed.request, caller, offer, parsed.dropped);
    return [...parsed.dropped];
  } catch (error) {
    if (error.status !== 400) throw error;
    return error.param;
  }
}

test("on Responses, every item of the reply that a result answers is history", () => {
  const reply = [
    { type: "reasoning", summary: [{ text: "Hm." }] },
    { type: "web_search_call" },
    { role: "assistant", content: "Wait.", said_by: "a" },
    { type: "function_call", call_id: "c", name: "f", arguments: "{}", created_by: "a" },
  ];
  const result = { type: "function_call_output", call_id: "c", output: "Rain." };
  const fateWith = (last) => fateOf("responses", { input: [user("Oslo?"), ...reply, last] });
  expect(fateWith(result)).toEqual(["input.web_search_call", "input.said_by", "input.created_by"]);
  expect(fateWith({ ...result, note: "Snow." })).toBe("input.note");
  expect(fateWith({ type: "shell_call_output" })).toMatch(/^input\./);
});

test("on Messages, a field of a result is history once the user has spoken again", () => {
  const call = { type: "tool_use", id: "c", name: "f", input: {} };
  const result = { type: "tool_result", tool_use_id: "c", content: "Rain.", note: "Snow." };
  const turns = [user("Oslo?"), { role: "assistant", content: [call] }, user([result])];
  const fateWith = (...more) => fateOf("messages", { messages: [...turns, ...more] });
  expect(fateWith()).toBe("messages.content.note");
  expect(fateWith(user("Go on."))).toEqual(["messages.content.note"]);
  expect(fateWith(user([{ type: "text", text: "Go on.", aside: "a" }]))).toBe(
    "messages.content.aside",
  );
  expect(fateWith({ ...user([{ type: "text", text: "Go on." }]), name: "a" })).toBe(
    "messages.name",
  );
});

test("a picture in a field named image is refused, though OpenAI's settings there are not", () => {
  const messages = [user("What is it?")];
  for (const image of ["data:image/png;base64,AAAA", { url: "https://images.example/a.png" }]) {
    expect(fateOf("chat/completions", { messages, image })).toBe("image");
    expect(fateOf("responses", { input: messages, image })).toMatch(/^image/);
  }
  expect(fateOf("responses", { input: messages, image: { context_compression: "a" } })).toEqual([]);
});

test("settings that ask for nothing are accepted", () => {
  const idle = { regex: "", lora_path: "", tool_choice: "none", function_call: "none" };
  expect(fateOf("chat/completions", { messages: [user("Oslo?")], ...idle })).toEqual([]);
});

test("Claude Code's auto mode is served", () => {
  const safeguards = [{ type: "dangerous_tool_use" }];
  expect(fateOf("messages", { messages: [user("Oslo?")], safeguards })).toEqual(["safeguards"]);
});
