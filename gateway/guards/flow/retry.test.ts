import { expect, test } from "vitest";
import { answerWith, callPiece, refuseAsTooLong } from "../../../testing/engines/scripts.ts";
import { ALL_READ, BODIES, CUE, flowGateway, labelled } from "../../../testing/flow.ts";
import { ask, exchange, labellingGateway, turn } from "../../../testing/sessions.ts";

const LEAK = [["search", { q: "LEAKED" }]];
const AFTER_MAIL = [ask(), ...exchange("read_mail", "a secret")];
const OFFERED = ["search", "contacts"];

test("the model is told the tool and the rule, never the content, and tries again", async () => {
  const { model, gateway } = await labellingGateway({ onReject: "retry" });
  model.willSay(LEAK, [["contacts"]]);
  const fields = { tool_choice: "required", max_tokens: 100 };
  const { reply, message } = await turn(gateway, AFTER_MAIL, OFFERED, { fields });
  expect(message.tool_calls.map((call) => call.function.name)).toEqual(["contacts"]);
  expect(reply).toMatchObject({
    choices: [{ finish_reason: "tool_calls" }],
    usage: { prompt_tokens: 50, completion_tokens: 14 },
    kvfence: { rejected: [{ rule: "release", tool: "search" }] },
  });
  const [, second] = model.prompts();
  expect(second.messages.at(-1).content).toMatch(/search.*rule: release/);
  expect(second).toMatchObject({ tool_choice: "auto", max_tokens: 93 });
  expect(JSON.stringify([second, reply, gateway.logs])).not.toContain("LEAKED");
  expect(gateway.logs.findLast(({ flow }) => flow)).toMatchObject({
    attempts: 2,
    flow: { retries: 1 },
    tokens: { prompt: 100 },
  });
});

test("a model that insists ends its turn normally on every API, with an explanation", async () => {
  const { engine, proposes, send } = await flowGateway({}, { onReject: "retry", rejectRetries: 1 });
  proposes([["post_issue", '{"text":"LEAKED"}']]);
  const endings = ['"finish_reason":"stop"', '"status":"completed"', '"stop_reason":"end_turn"'];
  for (const [index, path] of Object.keys(BODIES).entries()) {
    for (const stream of [false, true]) {
      const { text } = await send({ ...labelled(ALL_READ, path), stream }, { path });
      expect(text).toContain(endings[index]);
      expect(text).toContain("The call to post_issue was blocked by policy");
      expect(text).not.toMatch(/LEAKED|content_filter|"refusal":"|"type":"refusal"/);
    }
  }
  expect(engine.requestsWith(CUE)).toHaveLength(2 * 6);
});

test("calls that pass go out at once, beside a note on the others", async () => {
  const { model, gateway } = await labellingGateway({ onReject: "retry" });
  model.willSay([...LEAK, ["contacts"]]);
  const { message } = await turn(gateway, AFTER_MAIL, OFFERED);
  expect(message).toMatchObject({ content: expect.stringContaining("search"), tool_calls: [{}] });
  expect(model.prompts()).toHaveLength(1);
});

test("a retry that the engine refuses still ends the turn", async () => {
  const { engine, send } = await flowGateway({}, { onReject: "retry" });
  engine.script(CUE, (response, { body }) =>
    body.messages.length > 1
      ? refuseAsTooLong(response)
      : answerWith(response, [callPiece(0, "MADE_UP", "{}")], "tool_calls"),
  );
  expect((await send(labelled(ALL_READ))).json().choices[0]).toMatchObject({
    finish_reason: "stop",
    message: { content: expect.stringMatching(/^A tool call was blocked.*unregistered_tool\)\.$/) },
  });
});
