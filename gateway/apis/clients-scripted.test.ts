// Real clients against a real gateway. The engine is a double, because a small model cannot be
// made to choose a tool, to interleave two calls or to fail.
import { describe, expect, test, vi } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { aiSdkOpenAi } from "../../testing/clients/ai-sdk.ts";
import { DRIVERS } from "../../testing/clients/drivers.ts";
import { QUESTION, question } from "../../testing/clients/task.ts";
import {
  callChunk,
  finishChunk,
  reasoningChunk,
  scriptedGateway,
  textChunk,
} from "../../testing/engines/scripted-gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { GatewayError } from "../core/errors.ts";
import { CLIENT_APIS } from "./routes.ts";

const CALLS = [
  callChunk(0, '{"city":', "call_a"),
  callChunk(1, '{"city":', "call_b"),
  callChunk(0, '"Oslo"}'),
  callChunk(1, '"Lima"}'),
];
const TALKATIVE_CALLS = [
  reasoningChunk("Two cities."),
  textChunk("Looking. "),
  ...CALLS,
  textChunk("One moment."),
  finishChunk("tool_calls"),
];
const ANSWER = [textChunk("Only "), textChunk("in Lima."), finishChunk("stop")];

const run = ({ city }) => `${city} is fine`;

// Python's client is tagged OUTSIDE.
for (const [name, driverFor, options] of DRIVERS) {
  describe(name, options, () => {
    test.for([false, true])(
      "runs two interleaved calls, streamed: %s",
      async (isStreamed, context) => {
        const { target, sent } = await scriptedGateway(QUESTION, TALKATIVE_CALLS, ANSWER);
        const text = await driverFor(target, context).useTool({ run, isStreamed });
        expect(text).toBe("Only in Lima.");

        const [assistant, ...results] = sent()[1].messages.slice(-3);
        expect(assistant.content).toBe("Looking. One moment.");
        expect(assistant.tool_calls.map(({ id, function: call }) => [id, call.arguments])).toEqual([
          ["call_a", '{"city":"Oslo"}'],
          ["call_b", '{"city":"Lima"}'],
        ]);
        expect(results).toMatchObject([
          { role: "tool", tool_call_id: "call_a", content: "Oslo is fine" },
          { role: "tool", tool_call_id: "call_b", content: "Lima is fine" },
        ]);
      },
    );

    test("raises an error for a stream that breaks off", async (context) => {
      const { target } = await scriptedGateway(QUESTION, [textChunk("Only ")]);
      await expect(driverFor(target, context).stream()).rejects.toThrow(/no finish reason/);
    });

    test("raises an error that is the first frame after keep-alives", async (context) => {
      const server = await serveHttp((request, response) => {
        const body = { model: "m", messages: question(), input: QUESTION };
        const { renderer } = CLIENT_APIS.get(request.url).parse(body, limitsSchema.parse({}));
        const error = new GatewayError("engine_timeout", "The engine took too long.");
        response.writeHead(200, { "content-type": "text/event-stream" });
        response.end(`: waiting\n\n: waiting\n\n${renderer.errorFrame(error)}`);
      });
      const driver = driverFor({ url: server.url, apiKey: "unused" }, context);
      await expect(driver.stream()).rejects.toThrow(/took too long/);
    });
  });
}

for (const [name, driverFor, options] of DRIVERS) {
  if (!/anthropic|agents|ai-sdk|openai, responses/.test(name)) continue;
  test(`${name} sends reasoning back`, options, async (context) => {
    const { target, sent } = await scriptedGateway(QUESTION, TALKATIVE_CALLS, ANSWER);
    await driverFor(target, context).useTool({ run });
    expect(sent()[1].messages.at(-3).reasoning).toBe("Two cities.");
  });
}

describe("@ai-sdk/openai with only a base URL and a key", () => {
  test("runs calls that come with no text", async () => {
    const calls = [...CALLS, finishChunk("tool_calls")];
    const { target } = await scriptedGateway(QUESTION, calls, ANSWER);
    const spy = vi.fn(run);
    expect(await aiSdkOpenAi(target, {}).useTool({ run: spy })).toBe("Only in Lima.");
    expect(spy).toHaveBeenCalledTimes(2);
  });

  test.each([false, true])(
    "refers to earlier text and reasoning, and the model gets them (streamed: %s)",
    async (isStreamed) => {
      const secondPrompt = async (options) => {
        const { target, sent } = await scriptedGateway(QUESTION, TALKATIVE_CALLS, ANSWER);
        await aiSdkOpenAi(target, options).useTool({ run, isStreamed });
        return sent()[1].messages.map(({ role, content, reasoning }) => [role, content, reasoning]);
      };
      expect(await secondPrompt({})).toEqual(await secondPrompt({ store: false }));
    },
  );
});
