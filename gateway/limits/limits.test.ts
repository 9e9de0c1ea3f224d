// Each limit is exceeded tenfold. Where that could exhaust memory, the gateway is a process with little
// of it. The engine is a double, because it must stall and flood on cue.
import { brotliCompressSync, constants, deflateSync, gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { modelsAt, sse } from "../../testing/engines/fake-engine.ts";
import { startPacedEngine } from "../../testing/engines/paced-engine.ts";
import { finishChunk, textChunk } from "../../testing/engines/scripted-gateway.ts";
import { gatewayForTest, keyOf, say, user } from "../../testing/gateway.ts";
import { countsOf, endingOf, streamOutcome, times } from "../../testing/load.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../testing/served-gateway.ts";
import { SLOW } from "../../testing/slow.ts";
import { rawConnection, serveTcp } from "../../testing/tcp.ts";

const MEBIBYTE = 1024 * 1024;
const HI = { messages: say("hi") };

async function cappedGateway(limits, changes = {}) {
  const engine = await startPacedEngine();
  const models = {
    ...modelsAt("vllm", [engine.url], { healthIntervalMs: 1000 }),
    ...changes.models,
  };
  const path = writeConfig(scratchFolder(), { limits, ...changes, models });
  const gateway = await serveGateway(path, { NODE_OPTIONS: "--max-old-space-size=192" });
  return { engine, gateway };
}

async function limitedGateway(limits, changes = {}) {
  const engine = await startPacedEngine();
  const models = modelsAt("vllm", [engine.url], { healthIntervalMs: 1000 });
  const config = { limits: { drainTimeoutMs: 100, ...limits }, models, ...changes };
  return { engine, gateway: await gatewayForTest(config) };
}

async function expectRecovered(gateway) {
  await expect.poll(() => gateway.metric("open_requests")).toBe(0);
  await expect.poll(() => gateway.metric("buffered_bytes")).toBe(0);
  expect((await gateway.chat("zoe", say("hi"))).text).toBe("ok");
}

async function refusalOf(pending) {
  const response = await pending;
  return { status: response.status, ...(await response.json()).error };
}

function requestHead(name, ...headers) {
  const start = ["POST /v1/chat/completions HTTP/1.1", "host: test"];
  return [...start, `authorization: Bearer ${keyOf(name)}`, ...headers, "\r\n"].join("\r\n");
}

test("a body ten times too large is refused: declared, in chunks or compressed", SLOW, async () => {
  const { gateway } = await cappedGateway({});
  const huge = Buffer.alloc(80 * MEBIBYTE, " ");
  const tooLarge = { status: 413, code: "body_too_large" };
  expect(await refusalOf(gateway.post("alice", huge))).toMatchObject(tooLarge);

  const chunked = fetch(`${gateway.url}/v1/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${keyOf("alice")}` },
    body: new Blob([huge]).stream(),
    duplex: "half",
  });
  expect(await refusalOf(chunked)).toMatchObject(tooLarge);

  const fastBrotli = (bytes) =>
    brotliCompressSync(bytes, { params: { [constants.BROTLI_PARAM_QUALITY]: 1 } });
  for (const [encoding, compress] of [
    ["gzip", gzipSync],
    ["deflate", deflateSync],
    ["br", fastBrotli],
  ]) {
    const headers = { "content-encoding": encoding };
    expect(await refusalOf(gateway.post("alice", compress(huge), { headers }))).toMatchObject(
      tooLarge,
    );
  }
  await expectRecovered(gateway);
});

test(
  "ten times the nesting, values, messages or tools is refused, and output is cut to its limit",
  SLOW,
  async () => {
    const { gateway, engine } = await cappedGateway({ maxMessages: 1000 });
    const withExtra = (json) =>
      `{"model":"m","messages":${JSON.stringify(HI.messages)},"extra":${json}}`;
    const tool = (index) => ({ type: "function", function: { name: `tool${index}` } });
    for (const [body, message] of [
      [withExtra("[".repeat(640) + "]".repeat(640)), /64 levels/],
      [withExtra("[".repeat(250_000) + "]".repeat(250_000)), /64 levels/],
      [withExtra(`[${"{},".repeat(2_000_000)}0]`), /200000 values/],
      [{ messages: times(10_000, () => HI.messages[0]) }, /messages.*1000/],
      [{ ...HI, tools: times(5120, tool) }, /tools.*512/],
    ]) {
      expect(await refusalOf(gateway.post("alice", body))).toMatchObject({
        status: 400,
        code: "invalid_request",
        message: expect.stringMatching(message),
      });
    }

    engine.script("FLOOD", (response) => response.end(sse(textChunk("x")).repeat(10_000)));
    expect(await streamOutcome(gateway, "alice", "FLOOD", { max_tokens: 1000 })).toBe(
      "engine_failed",
    );
    await expectRecovered(gateway);
  },
);

test(
  "requests past the places and the queue are refused: 429 for a party, 503 overall",
  SLOW,
  async () => {
    const parties = times(20, (index) => `user${index}`);
    const { gateway, engine } = await limitedGateway(
      {
        maxRequestsPerParty: 2,
        maxQueuedPerParty: 2,
        maxRequests: 4,
        maxQueuedRequests: 4,
        maxQueueWaitMs: 60_000,
      },
      { keys: [...parties, "alice", "zoe"].map((name) => user(name, { tenant: name })) },
    );
    async function flood(names, admittedCount) {
      const outcomes = [];
      const all = names.map(async (name) =>
        outcomes.push(await streamOutcome(gateway, name, "<hold>")),
      );
      await expect.poll(() => outcomes.length).toBe(names.length - admittedCount);
      expect(await gateway.metric("open_requests", "running")).toBe(admittedCount / 2);
      expect(await gateway.metric("open_requests", "queued")).toBe(admittedCount / 2);
      const releases = setInterval(engine.releaseAll, 10);
      await Promise.all(all).finally(() => clearInterval(releases));
      return countsOf(outcomes);
    }
    expect(
      await flood(
        times(40, () => "alice"),
        4,
      ),
    ).toEqual({ ok: 4, too_many_requests: 36 });
    expect(
      await flood(
        times(80, (index) => parties[index % 20]),
        8,
      ),
    ).toEqual({ ok: 8, overloaded: 72 });
    await expectRecovered(gateway);
  },
);

test("a wait in the queue ends with a 503", async () => {
  const { gateway, engine } = await limitedGateway({ maxRequests: 1, maxQueueWaitMs: 100 });
  const running = streamOutcome(gateway, "alice", "<hold>");
  await expect.poll(() => engine.held.length).toBe(1);
  for (const response of await Promise.all(times(10, () => gateway.post("bob", HI)))) {
    expect(response.headers.get("retry-after")).toBe("1");
    expect(await refusalOf(response)).toMatchObject({ status: 503, code: "overloaded" });
  }
  engine.releaseAll();
  expect(await running).toBe("ok");
  await expectRecovered(gateway);
});

test(
  "bodies and held replies past the buffered bytes are shed, and one party cannot take all",
  SLOW,
  async () => {
    const limits = {
      maxBufferedBytes: 8 * MEBIBYTE,
      maxBodyBytes: MEBIBYTE,
      maxReplyBytes: MEBIBYTE,
    };
    const { gateway, engine } = await cappedGateway(limits);
    const outcomes = [];
    const prompt = `<hold> ${"x".repeat(MEBIBYTE - 1000)}`;
    const flood = times(80, async () =>
      outcomes.push(await streamOutcome(gateway, "alice", prompt)),
    );
    await expect.poll(() => outcomes.length + engine.held.length).toBe(80);
    expect(countsOf(outcomes)).toEqual({ overloaded: 80 - engine.held.length });
    expect(await gateway.metric("buffered_bytes")).toBeLessThanOrEqual(4 * MEBIBYTE);
    expect(await streamOutcome(gateway, "bob", prompt.replace("hold", "slow"))).toBe("ok");
    engine.releaseAll();
    await Promise.all(flood);

    engine.script("FLOOD", (response) =>
      response.end(sse(textChunk("x".repeat(4096))).repeat(2560)),
    );
    const { outcome } = await endingOf(gateway.post("alice", { messages: say("FLOOD") }));
    expect(outcome).toBe("reply_too_large");
    await expectRecovered(gateway);
  },
);

test(
  "each rate refuses with Retry-After, and a request that could never fit gets a 400",
  SLOW,
  async () => {
    // The buckets refill so slowly that the test's own pace cannot matter.
    const requests = { requestsPerMinute: 1, burstSeconds: 240 };
    const tokens = { tokensPerMinute: 1, burstSeconds: 60_000 };
    const { gateway, engine } = await limitedGateway(
      { tenantRates: { few: requests, brief: tokens } },
      {
        policies: { few: { rate: requests }, brief: { rate: tokens } },
        keys: [
          user("zoe"),
          ...["few", "brief"].flatMap((rate) => [
            user(`${rate}Key`, { policy: rate }),
            ...times(2, (index) => user(`${rate}${index}`, { tenant: rate })),
          ]),
        ],
      },
    );
    for (const [names, rule] of [
      [["fewKey"], "key_requests"],
      [["few0", "few1"], "tenant_requests"],
      [["briefKey"], "key_tokens"],
      [["brief0", "brief1"], "tenant_tokens"],
    ]) {
      const body = { messages: say("<hold>"), stream: true, max_tokens: 200 };
      const responses = await Promise.all(
        times(40, (index) => gateway.post(names[index % names.length], body)),
      );
      expect(countsOf(responses.map(({ status }) => status)), rule).toEqual({ 200: 4, 429: 36 });
      const refused = responses.find(({ ok }) => !ok);
      const waitMs = Number(refused.headers.get("retry-after-ms"));
      expect(waitMs).toBeGreaterThan(0);
      expect(Number(refused.headers.get("retry-after"))).toBe(Math.ceil(waitMs / 1000));
      expect(await refusalOf(refused)).toMatchObject({
        code: "rate_limited",
        message: expect.stringContaining(rule),
      });
      engine.releaseAll();
    }
    await expectRecovered(gateway);
    // Those four used 57 tokens each, and the rest of their reserves has come back.
    expect((await gateway.post("briefKey", { ...HI, max_tokens: 700 })).status).toBe(200);

    const neverFits = { status: 400, code: "request_exceeds_quota" };
    for (const body of [{ messages: say("x".repeat(40_000)) }, { ...HI, max_tokens: 10_000 }]) {
      expect(await refusalOf(gateway.post("briefKey", body))).toMatchObject(neverFits);
    }
    await expectRecovered(gateway);
  },
);

test("a client that is silent, sends slowly or stops reading is cut off", SLOW, async () => {
  const limits = { headersTimeoutMs: 1000, bodyTimeoutMs: 1000, slowReaderTimeoutMs: 500 };
  const { gateway, engine } = await cappedGateway(limits);
  async function drip(start, drop) {
    const { socket, readToEnd } = await rawConnection(gateway.url);
    socket.write(start);
    const drops = setInterval(() => socket.write(drop), 300);
    return readToEnd().finally(() => clearInterval(drops));
  }
  const [silent, headers, body] = await Promise.all([
    drip("", ""),
    drip("POST /v1/chat/completions HTTP/1.1\r\n", "x-more: 1\r\n"),
    drip(requestHead("alice", "content-length: 1000"), " "),
  ]);
  expect(silent).toMatch(/^$|^HTTP\/1.1 408/);
  expect(headers).toMatch(/^HTTP\/1.1 408/);
  expect(body).toMatch(/^HTTP\/1.1 408.*body_timeout/s);

  // Far more than the sockets' buffers take.
  const flood = sse(textChunk("x".repeat(7000))).repeat(4000) + sse(finishChunk("stop"));
  engine.script("FLOOD", (response) => response.end(flood));
  const text = JSON.stringify({ model: "m", messages: say("FLOOD"), stream: true });
  const reader = await rawConnection(gateway.url);
  reader.socket.write(requestHead("alice", `content-length: ${text.length}`) + text);
  await expect.poll(() => gateway.metric("requests_total", 'model="m"')).toBe(1);
  const received = await reader.readToEnd();
  expect(received).toMatch(/^HTTP\/1.1 200/);
  expect(received.includes("[DONE]")).toBe(false);
  await expectRecovered(gateway);
});

test("an engine that never connects, never starts or stalls is given up on", SLOW, async () => {
  // Loopback always accepts, but the connect timeout also covers a TLS handshake.
  const port = await serveTcp((socket) => socket.resume());
  const { gateway, engine } = await cappedGateway(
    { connectTimeoutMs: 500, firstTokenTimeoutMs: 1500, stallTimeoutMs: 1000 },
    { models: { far: { engine: "vllm", urls: [`https://127.0.0.1:${port}`] } } },
  );
  await expect.poll(() => gateway.output.stderr).toMatch(/"far".*CONNECT_TIMEOUT.*replica is down/);
  expect(await streamOutcome(gateway, "alice", "hi", { model: "far" })).toBe("model_unavailable");

  const [unstarted, stalled] = await Promise.all([
    refusalOf(gateway.post("alice", { messages: say("<mute>"), stream: true })),
    streamOutcome(gateway, "alice", "<hold>"),
  ]);
  expect(unstarted).toMatchObject({ status: 504, code: "engine_timeout" });
  expect(stalled).toBe("engine_timeout");
  await expect.poll(() => engine.held.length).toBe(0);
  await expectRecovered(gateway);
});

test("pipelined requests give their places back when their connection closes", async () => {
  const { gateway, engine } = await limitedGateway({});
  const text = JSON.stringify({ model: "m", messages: say("<hold>"), stream: true });
  const { socket } = await rawConnection(gateway.url);
  socket.write((requestHead("alice", `content-length: ${text.length}`) + text).repeat(12));
  await expect.poll(() => engine.held.length).toBe(12);
  socket.resume().destroy();
  await expect.poll(() => engine.held.length).toBe(0);
  await expectRecovered(gateway);
});

test(
  "a reply that is not read stays counted, and one that padding holds is not",
  SLOW,
  async () => {
    const { gateway, engine } = await cappedGateway(
      {},
      {
        policies: { slow: { padding: { ttftMs: 100_000 } } },
        keys: [user("alice"), user("zoe"), user("pat", { policy: "slow" })],
      },
    );
    const flood = sse(textChunk("x".repeat(4000))).repeat(3000) + sse(finishChunk("stop"));
    engine.script("FLOOD", (response) => response.end(flood));
    const text = JSON.stringify({ model: "m", messages: say("FLOOD") });
    const [padded, unread] = [await rawConnection(gateway.url), await rawConnection(gateway.url)];
    padded.socket.write(requestHead("pat", `content-length: ${text.length}`) + text);
    await expect.poll(() => engine.requestsWith("FLOOD").length).toBe(1);
    unread.socket.write(requestHead("alice", `content-length: ${text.length}`) + text);
    await expect.poll(() => gateway.metric("requests_total", '"ok"')).toBe(1);
    const bufferedBytes = await gateway.metric("buffered_bytes");
    expect([bufferedBytes > 12_000_000, bufferedBytes < 12_500_000]).toEqual([true, true]);
    unread.socket.destroy();
    await expect.poll(() => gateway.metric("buffered_bytes")).toBe(text.length);
  },
);
