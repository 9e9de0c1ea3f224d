// The engine is a double, so that a test can choose what a reply holds and how it ends.
import { expect, test } from "vitest";
import {
  finishChunk,
  reasoningChunk,
  scriptedGateway,
  textChunk,
} from "../../../testing/engines/scripted-gateway.ts";
import { eventsOf } from "../../../testing/gateway.ts";

const CUE = "a-callers-words";
const body = { model: "m", input: CUE };

test("events are numbered, and end with the response that a whole reply gives", async () => {
  const chunks = [reasoningChunk("Hm."), textChunk("Yes."), finishChunk("stop")];
  const { gateway } = await scriptedGateway(CUE, chunks);
  const path = "/v1/responses";
  const events = await eventsOf(await gateway.post("alice", { ...body, stream: true }, { path }));
  expect(events.map(({ sequence_number }) => sequence_number)).toEqual([...events.keys()]);
  expect(events.map(({ type }) => type.replace("response.", ""))).toEqual([
    "created",
    "in_progress",
    "output_item.added",
    "reasoning_summary_part.added",
    "reasoning_summary_text.delta",
    "reasoning_summary_text.done",
    "reasoning_summary_part.done",
    "output_item.done",
    "output_item.added",
    "content_part.added",
    "output_text.delta",
    "output_text.done",
    "content_part.done",
    "output_item.done",
    "completed",
  ]);

  const expected = {
    status: "completed",
    output: [{ summary: [{ text: "Hm." }] }, { content: [{ text: "Yes." }] }],
    usage: { input_tokens: 50, input_tokens_details: { cached_tokens: 32 }, total_tokens: 57 },
  };
  expect(events.at(-1).response).toMatchObject(expected);
  expect(await gateway.client("alice").responses.create(body)).toMatchObject(expected);
});

test.each([
  ["length", "max_output_tokens"],
  ["content_filter", "content_filter"],
])("a reply that ends with %s is incomplete", async (finish, reason) => {
  const { gateway } = await scriptedGateway(CUE, [textChunk("Ye"), finishChunk(finish)]);
  const { responses } = gateway.client("alice");
  const expected = {
    status: "incomplete",
    incomplete_details: { reason },
    output: [{ status: "incomplete" }],
  };
  expect(await responses.create(body)).toMatchObject(expected);
  expect(await responses.stream(body).finalResponse()).toMatchObject(expected);
});
