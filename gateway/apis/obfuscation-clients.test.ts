// Real clients against a real gateway. The engine is a double, so that the tokens can be chosen.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { DRIVERS } from "../../testing/clients/drivers.ts";
import { collect, QUESTION, question } from "../../testing/clients/task.ts";
import { modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import {
  callChunk,
  finishChunk,
  reasoningChunk,
  textChunk,
} from "../../testing/engines/scripted-gateway.ts";
import { gatewayForTest, keyOf, user } from "../../testing/gateway.ts";

const TOKENS = ["§", "§ extraordinarily", '§"\n\n', "§日本語"];
const TEXT = TOKENS.join("");
const ENGINES_FILLER = "from-the-engine";
const ANSWER = [...TOKENS.map(textChunk), finishChunk("stop")];
const CALL = [
  reasoningChunk("One city."),
  callChunk(0, '{"city":', "call_a"),
  callChunk(0, '"Oslo"}'),
  finishChunk("tool_calls"),
];

/** Alice has the default policy. Bob's demands it, and Cleo's turns it off. */
async function gatewayAnswering(...replies) {
  const engine = await startFakeEngine();
  const sent = () => engine.requestsWith(QUESTION).map(({ body }) => body);
  engine.script(QUESTION, (response) => {
    const chunks = replies[sent().length - 1] ?? replies.at(-1);
    response.end(chunks.map((chunk) => sse({ ...chunk, obfuscation: ENGINES_FILLER })).join(""));
  });
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url]),
    policies: { hidden: { obfuscation: true }, plain: { obfuscation: false } },
    keys: [user("alice"), user("bob", { policy: "hidden" }), user("cleo", { policy: "plain" })],
  });
  return { gateway, sent };
}

/** Each streams a reply, and gives the text as its SDK puts it together. */
const SDKS = {
  async chat(options, fields) {
    const stream = new OpenAI(options).chat.completions.stream({ ...fields, messages: question() });
    return stream.finalContent();
  },
  async completions(options, fields) {
    const body = { ...fields, prompt: QUESTION, stream: true };
    const stream = await new OpenAI(options).completions.create(body);
    return (await collect(stream, (chunk) => chunk.choices[0].text)).join("");
  },
  async responses(options, fields) {
    const stream = new OpenAI(options).responses.stream({ ...fields, input: QUESTION });
    return (await stream.finalResponse()).output_text;
  },
  async messages(options, fields) {
    const { messages } = new Anthropic({ ...options, authToken: null });
    return messages.stream({ ...fields, max_tokens: 16, messages: question() }).finalText();
  },
};

describe.each(Object.keys(SDKS))("%s", (api) => {
  async function streamAs(name, include_obfuscation) {
    const { gateway, sent } = await gatewayAnswering(ANSWER);
    let wire;
    async function tappedFetch(...call) {
      const response = await fetch(...call);
      wire = await response.clone().text();
      return response;
    }
    const options = { baseURL: gateway.url, apiKey: keyOf(name), fetch: tappedFetch };
    const text = await SDKS[api](options, { model: "m", stream_options: { include_obfuscation } });
    const deltas = wire.split("\n\n").filter((frame) => frame.includes("§"));
    const sizes = deltas.slice(0, TOKENS.length).map((frame) => Buffer.byteLength(frame));
    expect(sizes).toHaveLength(TOKENS.length);
    return { text, wire, sizeCount: new Set(sizes).size, sent: JSON.stringify(sent()) };
  }

  test.each([
    ["the request turns it off", "alice", false],
    ["the policy turns it off", "cleo", undefined],
  ])("sizes follow tokens when %s", async (_, name, option) => {
    const { text, wire, sizeCount } = await streamAs(name, option);
    expect(text).toBe(TEXT);
    expect(sizeCount).toBe(TOKENS.length);
    expect(wire).not.toContain("obfuscation");
  });

  test.each([
    ["nothing is set", "alice", undefined],
    ["the request asks, and its policy has it off", "cleo", true],
    ["the policy demands it", "bob", undefined],
    ["the policy demands it and the request declines", "bob", false],
  ])("sizes are equal when %s", async (_, name, option) => {
    const { text, wire, sizeCount, sent } = await streamAs(name, option);
    expect(text).toBe(TEXT);
    expect(sizeCount).toBe(1);
    expect(wire).not.toContain(ENGINES_FILLER);
    expect(sent).not.toContain("obfuscation");
  });
});

// Python's client is tagged OUTSIDE.
for (const [name, driverFor, options] of DRIVERS) {
  test(`${name} reads filled reasoning, calls and text`, options, async (context) => {
    const { gateway, sent } = await gatewayAnswering(CALL, ANSWER);
    const driver = driverFor({ url: gateway.url, apiKey: keyOf("alice") }, context);
    const run = ({ city }) => `${city} is fine`;
    expect(await driver.useTool({ run, isStreamed: true })).toBe(TEXT);
    expect(sent()[1].messages.at(-1).content).toBe("Oslo is fine");
  });
}

test("a reply that is not streamed gets no filler", async () => {
  const { gateway } = await gatewayAnswering(ANSWER);
  const { body, text } = await gateway.chat("bob", question());
  expect(text).toBe(TEXT);
  expect(body).not.toHaveProperty("obfuscation");
});

test("an option that is not a boolean is refused by name", async () => {
  const { gateway } = await gatewayAnswering(ANSWER);
  const stream_options = { include_obfuscation: "yes" };
  const response = await gateway.post("alice", { messages: question(), stream_options });
  expect(response.status).toBe(400);
  expect((await response.json()).error.param).toBe("stream_options.include_obfuscation");
});
