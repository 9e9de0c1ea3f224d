import { expect, onTestFinished, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { sharedEngine } from "../../testing/engines/python-engine.ts";
import { gatewayForTest, keyOf, say } from "../../testing/gateway.ts";
import { startOtlpReceiver } from "../../testing/otlp-receiver.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";
import { SLOW } from "../../testing/slow.ts";

const TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736";
const CLIENT_SPAN = "00f067aa0ba902b7";
const PROMPT = "a-private-prompt";
const HEADERS = {
  traceparent: `00-${TRACE_ID}-${CLIENT_SPAN}-01`,
  tracestate: "vendor=a-private-state",
};

async function traced(changes) {
  const [engine, receiver] = [await startFakeEngine(), await startOtlpReceiver()];
  const models = modelsAt("vllm", [engine.url]);
  const gateway = await gatewayForTest({ models, tracing: { endpoint: receiver.url }, ...changes });
  await gateway.chat("alice", say(PROMPT));
  const { prompt } = await gateway.chat("alice", say(PROMPT), { user: "a-private-name" }, HEADERS);
  const own = () => receiver.spans.filter(({ traceId }) => traceId === TRACE_ID);
  await expect.poll(own).toHaveLength(2);
  const [inference, server] = own();
  return {
    gateway,
    receiver,
    inference,
    server,
    prompt,
    sent: engine.requestsWith(PROMPT).at(-1).headers,
  };
}

test("a caller's trace goes on to the engine and the log, with none of its text", async () => {
  const { gateway, receiver, inference, server, prompt, sent } = await traced();
  expect(server).toMatchObject({
    service: "kvfence",
    name: "POST /v1/chat/completions",
    parentId: CLIENT_SPAN,
  });
  expect(inference).toMatchObject({
    name: "chat m",
    parentId: server.id,
    attributes: {
      "gen_ai.operation.name": "chat",
      "gen_ai.request.model": "m",
      "gen_ai.usage.input_tokens": prompt,
    },
  });
  expect(sent.traceparent).toBe(`00-${TRACE_ID}-${inference.id}-01`);
  expect(gateway.logs).toContainEqual(
    expect.objectContaining({ traceId: TRACE_ID, outcome: "ok" }),
  );
  const everything = Buffer.concat(receiver.bodies).toString() + JSON.stringify(sent);
  expect(everything).not.toContain("a-private");
  expect(everything).not.toContain(keyOf("alice"));
});

test("a trace shows a hit, and has the engine's span, only without padding", SLOW, async () => {
  const CACHED = "gen_ai.usage.cache_read.input_tokens";
  const open = await traced({ policies: { default: { scope: "tenant" } } });
  expect(open.inference.attributes[CACHED]).toBeGreaterThan(0);
  const padded = await traced({
    policies: { default: { scope: "tenant", padding: { ttftMs: 1500 } } },
  });
  expect(await padded.gateway.metric("tokens_total", 'kind="cached"')).toBeGreaterThan(0);
  expect(padded.inference.attributes[CACHED]).toBe(0);
  expect(padded.sent.traceparent).toBeUndefined();
});

test("with tracing off, a caller's traceparent reaches no engine", async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({ models: modelsAt("vllm", [engine.url]) });
  await gateway.chat("alice", say(PROMPT), {}, HEADERS);
  expect(engine.requestsWith(PROMPT)[0].headers.traceparent).toBeUndefined();
});

test("one trace runs from the client through the gateway into vLLM", OUTSIDE, async (context) => {
  const receiver = await startOtlpReceiver();
  const vllm = sharedEngine("vllm", [`--otlp-traces-endpoint=${receiver.url}/v1/traces`], {
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: "http/protobuf",
  });
  onTestFinished(() => vllm.stop());
  const gateway = await gatewayForTest({
    models: { m: await vllm.entry(context) },
    tracing: { endpoint: receiver.url },
  });
  await gateway.chat("alice", say(PROMPT), {}, HEADERS);
  const childOf = (parent) => receiver.spans.find(({ parentId }) => parentId === parent?.id);
  await expect
    .poll(() => childOf(childOf(childOf({ id: CLIENT_SPAN }))))
    .toMatchObject({ traceId: TRACE_ID, name: "llm_request" });
});
