// The engine is a double, so that a test can choose what a reply holds and how it ends.
import { expect, test } from "vitest";
import { anthropicClient } from "../../../testing/clients/anthropic.ts";
import {
  callChunk,
  finishChunk,
  reasoningChunk,
  scriptedGateway,
  textChunk,
} from "../../../testing/engines/scripted-gateway.ts";
import { say } from "../../../testing/gateway.ts";

const CUE = "a-callers-words";
const body = { model: "m", max_tokens: 9, messages: say(CUE), stop_sequences: ["END"] };

/** The same reply, whole and streamed. */
async function repliesTo(chunks) {
  const { messages } = anthropicClient((await scriptedGateway(CUE, chunks)).target);
  return [() => messages.create(body), () => messages.stream(body).finalMessage()];
}

test("thinking is a block, and input_tokens leaves out what was read from the cache", async () => {
  for (const reply of await repliesTo([
    reasoningChunk("Hm."),
    textChunk("Yes."),
    finishChunk("stop"),
  ])) {
    expect(await reply()).toMatchObject({
      content: [
        { type: "thinking", thinking: "Hm." },
        { type: "text", text: "Yes." },
      ],
      usage: { input_tokens: 18, cache_read_input_tokens: 32, output_tokens: 7 },
    });
  }
});

test.each([
  ["vLLM's stop string", [finishChunk("stop", { stop_reason: "END" })], "stop_sequence", "END"],
  ["SGLang's stop string", [finishChunk("stop", { matched_stop: "END" })], "stop_sequence", "END"],
  ["a stop token", [finishChunk("stop", { matched_stop: 2 })], "end_turn", null],
  ["a template's string", [finishChunk("stop", { matched_stop: "</s>" })], "end_turn", null],
  ["a filter", [finishChunk("content_filter")], "refusal", null],
  ["a named call", [callChunk(0, "", "c"), finishChunk("stop")], "tool_use", null],
  ["half a call", [callChunk(0, '{"ci', "c"), finishChunk("length")], "max_tokens", null],
])("the stop reason after %s", async (_, chunks, stop_reason, stop_sequence) => {
  for (const reply of await repliesTo(chunks)) {
    expect(await reply()).toMatchObject({ stop_reason, stop_sequence });
  }
});

test("arguments that are not JSON are an error, not an empty input", async () => {
  for (const reply of await repliesTo([callChunk(0, '{"ci', "c"), finishChunk("tool_calls")])) {
    await expect(reply()).rejects.toMatchObject({ error: { error: { code: "engine_failed" } } });
  }
});

test.each([
  ["POST", "/v1/messages", 401, "authentication_error", "invalid_api_key"],
  ["GET", "/v1/messages", 405, "invalid_request_error", "method_not_allowed"],
  ["POST", "/v1/messages/batches", 404, "not_found_error", "not_found"],
])("an error for %s %s has Anthropic's shape", async (method, path, status, type, code) => {
  const { gateway } = await scriptedGateway(CUE, []);
  const response = await fetch(gateway.url + path, { method });
  expect(response.status).toBe(status);
  expect(await response.json()).toMatchObject({ type: "error", error: { type, code } });
});
