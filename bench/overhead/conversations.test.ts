import { expect, test } from "vitest";
import { growingRequests, Speaker, singleRequest } from "./conversations.ts";
import { stampedRenderingOf, stampedTokenCountOf } from "./mock/stamped-prompts.ts";

const asking = (sizeKb) => ({ sizeKb, isStreamed: true, maxTokens: 8 });
const turnsOf = (body) => JSON.parse(body.toString()).messages.slice(1);
const conversationOf = (speaker) => Array.from(speaker.conversation(), turnsOf);

test.each([1, 32, 400])(
  "a body of %i KB has that size, escapes and text beyond ASCII",
  (sizeKb) => {
    const [body] = new Speaker(singleRequest(asking(sizeKb))).conversation();
    expect(body).toHaveLength(1024 * sizeKb);
    expect(turnsOf(body).at(-1)).toEqual({ role: "user", content: expect.stringMatching(/".*°/s) });
  },
);

test("two conversations have no 256 characters in common, unless they are to repeat", () => {
  const script = singleRequest(asking(32));
  const speaker = new Speaker(script);
  const [first, second] = [0, 1].map(() => JSON.stringify(conversationOf(speaker)));
  for (const piece of first.match(/.{256}/g)) expect(second).not.toContain(piece);

  const repeater = new Speaker({ ...script, repeats: true });
  expect(conversationOf(repeater)).toEqual(conversationOf(repeater));
});

test("each request of a growing conversation adds turns to the last", () => {
  const script = growingRequests(asking(64));
  const requests = conversationOf(new Speaker(script));
  expect(requests).toHaveLength(8);
  expect(script.templates.at(-1).bytes).toHaveLength(64 * 1024);
  for (const [index, turns] of requests.slice(1).entries()) {
    expect(turns.slice(0, -4)).toEqual(requests[index]);
  }
});

test("the mock renders a new body to as many tokens as it reports when generating", () => {
  const [body] = new Speaker(singleRequest(asking(32))).conversation();
  const { token_ids: ids } = JSON.parse(stampedRenderingOf(body).join(""));
  const withSalt = Buffer.from(`${body.subarray(0, -1)},"cache_salt":"s"}`);
  expect(ids).toHaveLength(stampedTokenCountOf(withSalt));
  expect(body.length / ids.length).toBeCloseTo(4);
});
