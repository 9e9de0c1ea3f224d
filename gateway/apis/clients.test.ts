// Real clients against a real gateway and the embedded model. Its weights are random, so only the
// form of an answer can be checked.
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { anthropicClient } from "../../testing/clients/anthropic.ts";
import { DRIVERS } from "../../testing/clients/drivers.ts";
import { PLACE, question, VERDICT } from "../../testing/clients/task.ts";
import { keyOf, openGateway } from "../../testing/gateway.ts";

let gateway;
let target;
beforeAll(async () => {
  gateway = await openGateway();
  target = { url: gateway.url, apiKey: keyOf("alice") };
});
afterAll(() => gateway.close());

// Python's client is tagged OUTSIDE.
for (const [name, driverFor, options] of DRIVERS) {
  describe(name, options, () => {
    test("streams", async (context) => {
      expect((await driverFor(target, context).stream()).length).toBeGreaterThan(1);
    });

    test("gets structured output", async (context) => {
      const verdict = await driverFor(target, context).structured();
      expect(verdict).toEqual(VERDICT.parse(verdict));
    });

    test.for([false, true])(
      "answers a forced tool call, streamed: %s",
      async (isStreamed, context) => {
        const run = vi.fn(({ city }) => `${city} is fine`);
        const text = await driverFor(target, context).useTool({ run, isForced: true, isStreamed });
        const [place] = run.mock.calls[0];
        expect(place).toEqual(PLACE.parse(place));
        expect(text.length).toBeGreaterThan(0);
      },
    );
  });
}

test("Anthropic's client learns which stop sequence ended a reply", async () => {
  const { messages } = anthropicClient(target);
  const body = { model: "m", max_tokens: 64, temperature: 0, messages: question() };
  const { text } = (await messages.create(body)).content[0];
  const [letter] = /[a-z]/i.exec(text);
  expect(await messages.create({ ...body, stop_sequences: [letter] })).toMatchObject({
    stop_reason: "stop_sequence",
    stop_sequence: letter,
  });
});
