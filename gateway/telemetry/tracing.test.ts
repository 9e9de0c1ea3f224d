import { Server, ServerCredentials } from "@grpc/grpc-js";
import { expect, onTestFinished, test, vi } from "vitest";
import { modelsAt, startFakeEngine, UNPROBED } from "../../testing/engines/fake-engine.ts";
import { sharedEngine } from "../../testing/engines/python-engine.ts";
import { gatewayForTest, keyOf, openGateway, say } from "../../testing/gateway.ts";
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

/** Closing the gateway sends its spans. */
async function runWith(variables, changes = {}, calls = ({ chat }) => chat("alice", say(PROMPT))) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  const engine = await startFakeEngine();
  const gateway = await openGateway({
    models: modelsAt("vllm", [engine.url], UNPROBED),
    ...changes,
  });
  try {
    await calls(gateway, engine);
  } finally {
    await gateway.close();
    vi.unstubAllEnvs();
  }
  return gateway;
}

test("server spans follow the HTTP conventions, and hold no name or query of a caller's", async () => {
  const receiver = await startOtlpReceiver();
  await runWith({}, { tracing: { endpoint: receiver.url } }, async ({ url, post }, engine) => {
    const headers = { authorization: `Bearer ${keyOf("alice")}` };
    await fetch(`${url}/v1/prefixes/a-private-name?a-private-query`, { method: "DELETE", headers });
    await fetch(`${url}/v1/models/a-private-model`, { headers });
    await fetch(`${url}/v1/usage`, { headers });
    await fetch(`${url}/a-private-path`);
    await fetch(`${url}/healthz`);
    engine.script(PROMPT, (response) => response.writeHead(500).end());
    await post("alice", { messages: say(PROMPT) });
  });
  const rows = receiver.spans.map(({ name, kind, isError, attributes }) => [
    name,
    kind,
    attributes["http.response.status_code"],
    isError && attributes["error.type"],
  ]);
  expect(rows).toEqual([
    ["DELETE /v1/prefixes/:name", "server", 404, false],
    ["GET /v1/models/:name", "server", 404, false],
    ["GET /v1/usage", "server", 200, false],
    ["chat m", "client", undefined, "engine_failed"],
    ["POST /v1/chat/completions", "server", 502, "engine_failed"],
  ]);
  const [{ attributes }] = receiver.spans;
  expect(attributes).toMatchObject({
    "http.request.method": "DELETE",
    "http.route": "/v1/prefixes/:name",
    "url.scheme": "http",
  });
  expect(attributes).not.toHaveProperty(["error.type"]);
  expect(Buffer.concat(receiver.bodies).toString()).not.toContain("a-private");
});

test("the standard variables turn tracing on, and the config prevails over them", async () => {
  const receiver = await startOtlpReceiver();
  const variables = {
    OTEL_EXPORTER_OTLP_ENDPOINT: receiver.url,
    OTEL_EXPORTER_OTLP_HEADERS: "x-token=a%20b",
    OTEL_SERVICE_NAME: "edge",
    OTEL_RESOURCE_ATTRIBUTES: "deployment.environment.name=staging",
  };
  await runWith(variables);
  expect(receiver.headers[0]["x-token"]).toBe("a b");
  expect(receiver.spans[0].resource).toMatchObject({
    "service.name": "edge",
    "deployment.environment.name": "staging",
  });
  await runWith(
    { ...variables, OTEL_TRACES_SAMPLER: "always_off", OTEL_EXPORTER_OTLP_PROTOCOL: "grpc" },
    { tracing: { endpoint: receiver.url, serviceName: "own", sampleRatio: 1 } },
  );
  expect(receiver.spans.map(({ service }) => service)).toEqual(["edge", "edge", "own", "own"]);
});

test.for([
  ["OTEL_SDK_DISABLED", "true"],
  ["OTEL_TRACES_EXPORTER", "none"],
  ["OTEL_TRACES_EXPORTER", "zipkin"],
  ["OTEL_TRACES_SAMPLER", "always_off"],
])("with %s=%s no span is sent", async ([name, value]) => {
  const receiver = await startOtlpReceiver();
  const { logs } = await runWith({ [name]: value }, { tracing: { endpoint: receiver.url } });
  expect(receiver.bodies).toEqual([]);
  expect(logs.some(({ msg }) => msg.startsWith("tracing is off"))).toBe(value === "zipkin");
});

test("spans go out as JSON or over gRPC, if the variables say so", SLOW, async () => {
  const receiver = await startOtlpReceiver();
  const sendTo = (endpoint, protocol) =>
    runWith({ OTEL_EXPORTER_OTLP_ENDPOINT: endpoint, OTEL_EXPORTER_OTLP_PROTOCOL: protocol });
  await sendTo(receiver.url, "http/json");
  expect(JSON.parse(receiver.bodies[0])).toHaveProperty("resourceSpans");

  const [server, received] = [new Server(), []];
  onTestFinished(() => server.forceShutdown());
  const take = ({ request }, answer) => answer(null, Buffer.alloc(0), void received.push(request));
  const path = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
  server.register(path, take, Buffer.from, Buffer.from, "unary");
  const port = await new Promise((resolve) =>
    server.bindAsync("127.0.0.1:0", ServerCredentials.createInsecure(), (_, at) => resolve(at)),
  );
  await sendTo(`http://127.0.0.1:${port}`, "grpc");
  expect(Buffer.concat(received).toString()).toContain("POST /v1/chat/completions");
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
