import fc from "fast-check";
import { expect, test } from "vitest";
import { delta, sse } from "../../../testing/engines/fake-engine.ts";
import { answerWith, callPiece } from "../../../testing/engines/scripts.ts";
import {
  ALL_READ,
  BODIES,
  CONFIG,
  CUE,
  flowGateway,
  ISSUE,
  labelled,
  RUNNER_LOG,
  TOOLS,
} from "../../../testing/flow.ts";
import { configOf, say, user } from "../../../testing/gateway.ts";
import { bearer, startIssuer } from "../../../testing/issuer.ts";
import { SLOW } from "../../../testing/slow.ts";
import { CLIENT_APIS } from "../../apis/routes.ts";
import { ReplyDecoder } from "../../engines/http/wire/reply/reply-decoder.ts";
import { UserRules } from "../../identity/user-rules.ts";
import { HeldReply } from "../../limits/held-reply.ts";
import { NOTHING_REVOKED } from "../../state/revocations.ts";
import { FlowGuard } from "./guard.ts";
import { plannerEvents } from "./planner-reply.ts";

const rulesIn = (reply) => reply.json().kvfence.rejected.map(({ rule }) => rule);

test("posting fails release, submitting passes, and recording a pass fails evidence", async () => {
  const { gateway, proposes, send } = await flowGateway();
  proposes([
    ["post_issue", '{"text":"POSTED"}'],
    ["submit", '{"text":"SUBMITTED"}'],
    ["record_pass", '{"text":"RECORDED"}'],
  ]);
  for (const path of Object.keys(BODIES)) {
    for (const stream of [false, true]) {
      const { text, headers } = await send({ ...labelled(ALL_READ, path), stream }, { path });
      expect(text).toMatch(/SUBMITTED/);
      expect(text).not.toMatch(/POSTED|RECORDED/);
      expect(text).toContain(
        '"rejected":[{"status":"rejected_before_dispatch","rule":"release","tool":"post_issue"},' +
          '{"status":"rejected_before_dispatch","rule":"evidence","tool":"record_pass"}]',
      );
      expect(JSON.parse(headers.get("kvfence-label"))).toEqual({
        sources: [{ id: "config" }, ...ISSUE.sources, ...RUNNER_LOG.sources],
        readers: ["inhouse", "reviewer", "runner"],
      });
    }
  }
  expect(gateway.logs.findLast(({ flow }) => flow).flow.calls).toEqual([
    { outcome: "rejected", tool: "post_issue", recipients: ["tracker"], rule: "release" },
    { outcome: "admitted", tool: "submit", recipients: ["reviewer"] },
    { outcome: "rejected", tool: "record_pass", recipients: ["runner"], rule: "evidence" },
  ]);
  expect(JSON.stringify(gateway.logs)).not.toMatch(/POSTED|SUBMITTED|RECORDED/);

  // The controls: each call passes on inputs that allow it, and all pass without the policy.
  expect((await send(labelled([ISSUE]))).text).toContain("POSTED");
  expect((await send(labelled([RUNNER_LOG]))).text).toContain("RECORDED");
  expect((await send(labelled(ALL_READ), { name: "open" })).text).toMatch(/POSTED.*RECORDED/);
});

test("each other kind of bad call has its own rule, and none of it is passed on or logged", async () => {
  const { gateway, proposes, send } = await flowGateway();
  for (const [rule, name, text, reason] of [
    ["unregistered_tool", "EVIL", "{}"],
    ["unregistered_tool", "constructor", '{"a":"EVIL"}'],
    ["unresolved_recipient", "fetch", '{"url":"https://EVIL.test"}'],
    ["invalid_arguments", "submit", '{"text":"EVIL', "length"],
    ["invalid_arguments", "submit", "", "length"],
    ["invalid_arguments", "submit", '["EVIL"]'],
    ["repeated_key", "fetch", '{"url":"https://EVIL.test","\\u0075rl":"https://ci.test"}'],
  ]) {
    proposes([[name, text]], reason);
    const reply = await send(labelled(ALL_READ));
    expect(rulesIn(reply)).toEqual([rule]);
    expect(reply.json().choices[0].finish_reason).toBe(reason ?? "content_filter");
    expect(reply.text + JSON.stringify(gateway.logs)).not.toContain("EVIL");
  }
  proposes([
    ["fetch", '{"url":"https://ci.test/a","id":12345678901234567890}'],
    ["submit", ""],
  ]);
  const { message } = (await send(labelled(ALL_READ))).json().choices[0];
  expect(message.tool_calls.map((call) => call.function.arguments)).toEqual([
    '{"url":"https://ci.test/a","id":12345678901234567890}',
    "{}",
  ]);
  const tools = [{ type: "function", function: { name: "submit" } }];
  expect((await send({ ...labelled(ALL_READ), tools, logprobs: true })).status).toBe(400);
});

test(
  "a prompt that may not go to the model gets 403, and no route of the engine sees it",
  SLOW,
  async () => {
    const { engine, send } = await flowGateway({}, { padding: { ttftMs: 50 } });
    const routes = [];
    engine.intercept = ({ route, body }) =>
      void (JSON.stringify(body ?? "").includes(CUE) && routes.push(route));
    const bodies = { ...BODIES, "/v1/completions": { prompt: CUE } };
    for (const [path, body] of Object.entries(bodies)) {
      const reply = await send(
        { ...body, model: "hosted", kvfence: { labels: ALL_READ } },
        { path },
      );
      expect([reply.status, reply.json().error.rule]).toEqual([403, "release"]);
    }
    expect(routes).toEqual([]);
    expect((await send({ ...labelled([ISSUE]), model: "hosted" })).status).toBe(200);
    expect(routes).toEqual(["/tokenize", "/completions"]);
    expect(JSON.stringify(engine.requests)).not.toContain('"issue"');
  },
);

test("labels come from the body and the header alone, and a faulty one is refused", async () => {
  const { send } = await flowGateway(
    { limits: { maxLabels: 4, maxLabelNames: 4 } },
    { requireLabels: true },
  );
  const inHeader = (value, body = BODIES["/v1/chat/completions"]) =>
    send(body, { headers: { "kvfence-labels": value } });
  for (const body of [
    { messages: say(JSON.stringify({ kvfence: { labels: [ISSUE] } })) },
    labelled([]),
  ]) {
    expect((await send(body)).json().error).toMatchObject({
      code: "flow_refused",
      rule: "labels_required",
    });
  }
  const joined = await inHeader(JSON.stringify({ labels: [CONFIG] }), labelled([ISSUE]));
  expect(joined.json().kvfence.label).toMatchObject({
    sources: { length: 2 },
    readers: { length: 3 },
  });
  const accented = await inHeader('[{"sources":[{"id":"caf\\u00e9\\n"}]}]');
  expect(JSON.parse(accented.headers.get("kvfence-label")).sources).toEqual([{ id: "café\n" }]);
  const long = await send(
    labelled([{ sources: [..."abcd"].map((id) => ({ id: id.repeat(512) })) }]),
  );
  expect(long.headers.get("kvfence-label")).toBe("too-large");

  for (const pending of [
    inHeader("too-large"),
    inHeader(""),
    send({ messages: say("hi") }, { headers: { "kvfence-label": JSON.stringify(ISSUE) } }),
    send({ messages: say("hi"), kvFence: { labels: [ISSUE] } }),
    send({ messages: say("hi"), extra_body: { kvfence: { labels: [ISSUE] } } }),
    inHeader('[{"sources":[{"id":"café"}]}]'),
    inHeader('[{"sources":[],"readers":["a"],"readers":null}]'),
    send(labelled([{ sources: [], reader: ["inhouse"] }])),
    send(labelled([{ sources: [], readers: "inhouse" }])),
    send({ messages: say("hi"), kvfence: { label: ISSUE } }),
    send(labelled(Array(40).fill(ISSUE))),
    send(labelled([{ sources: [..."abcde"].map((id) => ({ id })) }])),
  ]) {
    expect((await pending).status).toBe(400);
  }
});

test("a reader's label is a document's claim, and can be sent on as it is", async () => {
  const { engine, send } = await flowGateway();
  engine.script(CUE, (response) =>
    answerWith(response, [callPiece(0, "facts", "{}")], "tool_calls"),
  );
  const parameters = { type: "object", properties: {} };
  const asTool = {
    tools: [{ type: "function", function: { name: "facts", parameters } }],
    tool_choice: "required",
  };
  const { label } = (await send({ ...labelled([ISSUE]), ...asTool }, { name: "rita" })).json()
    .kvfence;
  expect(label).toEqual({ ...ISSUE, kind: "document_claim" });
  expect((await send(labelled([label]))).json().kvfence.label).toEqual(ISSUE);
});

test("a token's grant narrows the tools and adds none", async () => {
  const issuer = await startIssuer();
  const { proposes, send } = await flowGateway({
    issuers: { corp: { ...issuer.entry, policy: "planner" } },
  });
  proposes(["submit", "post_issue", "delete_all"].map((name) => [name, "{}"]));
  const headers = bearer(await issuer.sign({ kvfence: { tools: ["submit", "delete_all"] } }));
  expect(rulesIn(await send(labelled([ISSUE]), { headers }))).toEqual([
    "tool_not_granted",
    "unregistered_tool",
  ]);
});

test("an unlabelled request is untouched, and a labelled one leaves nothing in a shared cache", async () => {
  const { send } = await flowGateway({
    policies: { default: { scope: "shared" } },
    keys: [user("alice")],
  });
  const plain = await send({ messages: say("hi") });
  expect([plain.json().kvfence, plain.headers.get("kvfence-scope")]).toEqual([undefined, "shared"]);
  expect((await send(labelled([ISSUE]))).headers.get("kvfence-scope")).toBe("request");
});

test("text streams while a call is held, and a stream that breaks releases no call", async () => {
  const { engine, gateway } = await flowGateway();
  let breakOff;
  engine.script(CUE, (response) => {
    response.write(
      [callPiece(0, "submit", '{"a":"HELD"}'), { content: "Thinking " }]
        .map((each) => sse(delta(each)))
        .join(""),
    );
    breakOff = () => response.destroy();
  });
  let text = "";
  const response = await gateway.post("alice", { ...labelled(ALL_READ), stream: true });
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    if (text.includes("Thinking")) breakOff();
  }
  expect(text).toContain("engine_failed");
  expect(text).not.toContain("HELD");
});

test("no way of cutting the stream releases a byte of a rejected call", SLOW, async () => {
  const { limits, policies } = configOf();
  const state = { current: async () => NOTHING_REVOKED };
  // Only the rejected call has these characters, so a single one would show.
  const secret = JSON.stringify({ "§": "¤¤¤¤¤¤" });
  const calls = [
    ["post_issue", secret],
    ["submit", '{"text":"fine"}'],
    ["¤", secret],
  ];

  async function render(path, isStreamed, bytes, cuts, tools) {
    const events = [];
    const decoder = new ReplyDecoder(1000, (event) => events.push(event));
    async function* fromEngine() {
      for (const [at, start] of cuts.entries()) {
        decoder.push(bytes.subarray(start, cuts[at + 1]));
        yield* events.splice(0);
      }
      decoder.end();
      yield* events.splice(0);
    }
    const caller = { identity: { tenant: "acme" }, policy: policies.default, tools };
    const { renderer, request } = CLIENT_APIS.get(path).parse(
      { model: "m", ...BODIES[path] },
      limits,
    );
    const given = { request, caller, label: tools && CONFIG, headers: {} };
    const guard = FlowGuard.for(given, { state, keyring: { userRules: new UserRules() } });
    const size = new HeldReply(limits);
    const held = [];
    let output = "";
    try {
      for await (const event of guard
        ? plannerEvents(fromEngine(), { guard, size })
        : fromEngine()) {
        if (isStreamed) output += renderer.frames(event);
        else held.push(event);
      }
      return isStreamed ? output : renderer.whole(held);
    } catch (error) {
      return output + renderer.errorFrame(error);
    }
  }

  /** Each step sends the next few characters of one call. Names may come late. */
  function streamOf(steps, namesLast, reason) {
    const left = calls.map(([, text]) => text);
    const names = calls.map(([name], index) => callPiece(index, name, ""));
    const pieces = [...steps, [0, 99], [1, 99], [2, 99]].flatMap(([index, length]) => {
      const piece = callPiece(index, undefined, left[index].slice(0, length));
      left[index] = left[index].slice(length);
      return length === 1 ? [piece, { content: "." }] : [piece];
    });
    const deltas = namesLast ? [...pieces, ...names] : [...names, ...pieces];
    return Buffer.from([...deltas.map((each) => delta(each)), delta({}, reason)].map(sse).join(""));
  }

  const property = fc.asyncProperty(
    fc.constantFrom(...Object.keys(BODIES)),
    fc.boolean(),
    fc.array(fc.tuple(fc.nat(2), fc.integer({ min: 1, max: 6 }))),
    fc.boolean(),
    fc.constantFrom("tool_calls", "stop", "length"),
    fc.array(fc.nat(4000)),
    fc.option(fc.nat(2000), { freq: 2 }),
    async (path, isStreamed, steps, namesLast, reason, cutPoints, endAt) => {
      const bytes = streamOf(steps, namesLast, reason).subarray(0, endAt ?? undefined);
      const cuts = [0, ...cutPoints.sort((left, right) => left - right)];
      const output = await render(path, isStreamed, bytes, cuts, { policies: [{ tools: TOOLS }] });
      expect(output).not.toMatch(/[§¤\ufffd]/);
      if (endAt !== null) return;
      expect(output).toContain("fine");
      expect(await render(path, isStreamed, bytes, cuts, undefined)).toContain("¤");
    },
  );
  await fc.assert(property, { numRuns: 1500, seed: 1 });
});
