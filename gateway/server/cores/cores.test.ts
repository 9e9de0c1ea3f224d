// @module-tag slow
// `kvfence serve` on two threads, with connections on each. The engine is a double that holds replies.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import OpenAI from "openai";
import { Client, fetch as undiciFetch } from "undici";
import { expect, onTestFinished, test } from "vitest";
import { readStatus } from "../../../testing/admin-pages.ts";
import {
  delta,
  modelsAt,
  sse,
  startFakeEngine,
  UNPROBED,
} from "../../../testing/engines/fake-engine.ts";
import { ADMIN_KEY, keyOf, say, under, user } from "../../../testing/gateway.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../../testing/served-gateway.ts";

const PATIENCE = { timeout: 60_000 };
const PUBLIC = "You answer questions about the timetable of the ferries. ".repeat(4);
const USAGE = { prompt_tokens: 10, completion_tokens: 1 };
const REPLY = `${sse(delta({ content: "ok" }, "stop"))}${sse({ choices: [], usage: USAGE })}data: [DONE]\n\n`;

async function serveOnTwo(changes = {}, { settings, env } = {}) {
  const engine = await startFakeEngine();
  onTestFinished(() => engine.close());
  /** Requests that say "hold", by the rest of their text, in the order that they came. */
  const held = [];
  engine.script("hold ", (response, { body }) => {
    held.push({ text: /hold (\w+)/.exec(JSON.stringify(body))[1], end: () => response.end(REPLY) });
  });
  const folder = scratchFolder();
  const models = modelsAt("vllm", [engine.url], { ...UNPROBED, ...settings });
  const config = { cores: 2, models, ...changes };
  const gateway = await serveGateway(writeConfig(folder, config), env);
  const linesOf = (text) =>
    text
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const decisions = () =>
    linesOf(
      config.decisionLog
        ? readFileSync(join(folder, config.decisionLog), "utf8")
        : gateway.output.stderr,
    ).filter(({ msg }) => msg === "decision");

  /** The system chooses a connection's thread, so this opens them until each thread has enough. */
  async function connections(count) {
    const byThread = [[], []];
    while (byThread.some(({ length }) => length < count)) {
      const opened = await Promise.all(Array.from({ length: 16 }, () => connect(gateway.url)));
      const threadOf = ({ id }) => decisions().find((each) => each.id === id);
      await expect.poll(() => opened.every(threadOf), PATIENCE).toBe(true);
      for (const each of opened) {
        const own = byThread[threadOf(each).thread ?? 0];
        if (own.length < count) own.push(each);
        else await each.close();
      }
    }
    return byThread;
  }
  const until = (name, label, value) =>
    expect.poll(() => gateway.metric(name, label), PATIENCE).toBe(value);
  const untilHeld = (count) => expect.poll(() => held.length, PATIENCE).toBe(count);
  const rewrite = (more) => writeConfig(folder, { ...config, ...more });
  return { ...gateway, engine, held, connections, decisions, until, untilHeld, rewrite };
}

async function connect(url) {
  const client = new Client(url, { keepAliveTimeout: 60_000 });
  onTestFinished(() => client.destroy());
  const headersOf = (name) => ({ authorization: `Bearer ${keyOf(name)}` });
  const first = await client.request({
    method: "GET",
    path: "/v1/models",
    headers: headersOf("alice"),
  });
  await first.body.dump();

  /** Resolves with "ok", or the code of the refusal. */
  async function send(name, text = "hi", signal = undefined) {
    const messages = typeof text === "string" ? say(text) : text;
    const body = JSON.stringify({ model: "m", messages, max_tokens: 1 });
    const path = "/v1/chat/completions";
    const reply = await client.request({
      method: "POST",
      path,
      headers: headersOf(name),
      body,
      signal,
    });
    return (await reply.body.json()).error?.code ?? "ok";
  }
  return { id: first.headers["x-request-id"], client, send, close: () => client.close() };
}

test("places, their queue, a tenant's share and buffered bytes hold for the whole", async () => {
  const limits = {
    maxRequests: 4,
    maxRequestsPerParty: 2,
    maxQueuedPerParty: 1,
    maxBodyBytes: 10_000,
    maxBufferedBytes: 20_000,
  };
  const keys = [
    user("alice"),
    user("bob"),
    user("zoe", { tenant: "globex" }),
    user("ian", { tenant: "initech" }),
  ];
  const gateway = await serveOnTwo({ limits, keys });
  const [main, other] = await gateway.connections(4);
  const { held, until, untilHeld } = gateway;

  // One thread may take a caller's whole limit, and the other then has none of it.
  const replies = [other[0].send("alice", "hold a1"), other[1].send("alice", "hold a2")];
  await untilHeld(2);
  replies.push(main[0].send("alice", "hold a3"));
  await until("open_requests", "queued", 1);
  expect(await other[2].send("alice")).toBe("too_many_requests");

  // Her tenant's share is taken too, and a caller that hangs up leaves the queue.
  const hangUp = new AbortController();
  const abandoned = other[2].send("bob", "hold never", hangUp.signal).catch(() => "gone");
  await until("open_requests", "queued", 2);
  hangUp.abort();
  expect(await abandoned).toBe("gone");
  await until("open_requests", "queued", 1);

  replies.push(main[1].send("zoe", "hold z1"), main[2].send("zoe", "hold z2"));
  await untilHeld(4);
  replies.push(other[3].send("ian", "hold i1"));
  await until("open_requests", "queued", 2);
  expect(await gateway.metric("open_requests", "running")).toBe(4);

  // The turn goes to whoever holds least, though he came last and on another thread.
  held[0].end();
  await untilHeld(5);
  held[1].end();
  await untilHeld(6);
  expect(held.slice(4).map(({ text }) => text)).toEqual(["i1", "a3"]);
  for (const { end } of held.splice(0).slice(2)) end();
  expect(await Promise.all(replies)).toEqual(Array(6).fill("ok"));
  await until("open_requests", "", 0);

  const large = `hold large ${"x".repeat(8000)}`;
  const larges = [main[0].send("alice", large), main[1].send("zoe", large)];
  await untilHeld(2);
  expect(await other[0].send("ian", large)).toBe("overloaded");
  for (const { end } of held) end();
  expect(await Promise.all(larges)).toEqual(["ok", "ok"]);
  await until("buffered_bytes", "", 0);
});

test("seats, and batch work's part of an engine, hold for the whole, also under load", async () => {
  const gateway = await serveOnTwo(
    {
      limits: { maxRequestsPerReplica: 3, maxRequests: 12, tenantShare: 1 },
      policies: { night: { priority: "batch" } },
      keys: [user("alice"), user("bob", { policy: "night" })],
    },
    { settings: { maxRunningRequests: 3 } },
  );
  const [main, other] = await gateway.connections(4);
  const { held, until, untilHeld } = gateway;

  const replies = [main[0], other[0], main[1], other[1]].map(({ send }) =>
    send("bob", "hold batch"),
  );
  await until("open_requests", "queued", 2);
  await untilHeld(2);
  replies.push(other[2].send("alice", "hold first"));
  await untilHeld(3);
  replies.push(other[3].send("alice", "hold second"));
  await until("open_requests", "queued", 3);
  for (let ended = 0; ended < 6; ended++) {
    await expect.poll(() => held.length, PATIENCE).toBeGreaterThan(ended);
    expect(held.length - ended).toBeLessThanOrEqual(3);
    held[ended].end();
  }
  expect(await Promise.all(replies)).toEqual(Array(6).fill("ok"));

  held.length = 0;
  let mostHeld = 0;
  const answering = setInterval(() => {
    mostHeld = Math.max(mostHeld, held.length);
    held.shift()?.end();
  }, 1);
  onTestFinished(() => clearInterval(answering));
  const sendMany = async ({ send }) => {
    for (let count = 0; count < 40; count++) expect(await send("alice", "hold on")).toBe("ok");
  };
  await Promise.all([...main.slice(1), ...other.slice(1)].map(sendMany));
  expect(mostHeld).toBeLessThanOrEqual(3);
  await until("open_requests", "", 0);
});

test("rates, budgets, purges, usage, metrics, the status page and the log are the whole gateway's", async () => {
  const gateway = await serveOnTwo({
    decisionLog: "decisions.jsonl",
    keys: [user("alice"), user("zoe", { tenant: "globex" }), user("ian", { tenant: "initech" })],
    publicPrompts: { ferries: { text: PUBLIC } },
    limits: { tenantRates: { acme: { requestsPerMinute: 1, burstSeconds: 360 } } },
    usage: { budgets: [{ tenant: "globex", monthlyTokens: 1 }] },
  });
  const [[main], [other]] = await gateway.connections(1);

  const outcomes = [];
  for (const { send } of [other, other, other, other, main, main, other, main]) {
    outcomes.push(await send("alice", under(PUBLIC, "When is the next?")));
  }
  expect(outcomes).toEqual([...Array(6).fill("ok"), "rate_limited", "rate_limited"]);
  expect(await other.send("zoe")).toBe("ok");
  expect(await main.send("zoe")).toBe("budget_exceeded");

  expect(await gateway.metric("requests_total", 'outcome="ok"')).toBe(7);
  expect(await gateway.metric("request_seconds_count")).toBe(7);
  expect(await gateway.metric("replicas", 'state="ready"')).toBe(1);
  expect(await gateway.metric("state_leased")).toBe(1);
  expect(await gateway.usage("by=tenant&tenant=acme")).toMatchObject([{ requests: 6 }]);
  const headers = { authorization: `Bearer ${ADMIN_KEY}` };
  const page = await (await fetch(`${gateway.adminUrl}/status`, { headers })).text();
  expect(page).toMatch(/ferries<\/t[dh]>\s*<td[^>]*>6</);

  for (const { send } of [main, other]) await send("ian", "salted");
  await gateway.admin("purge", { tenant: "initech" });
  for (const { send } of [other, main]) await send("ian", "salted");
  const salts = gateway.engine.requestsWith("salted").map(({ body }) => body.cache_salt);
  expect(salts.map((salt) => salts.indexOf(salt))).toEqual([0, 0, 2, 2]);

  gateway.engine.script("failing", (response) => response.writeHead(500).end());
  for (const { send } of [other, main, other]) await send("ian", "failing");
  expect((await readStatus(gateway)).amber).toContain("one caller of initech");
  await other.send("ian");
  expect((await readStatus(gateway)).amber).not.toContain("initech");

  gateway.child.kill("SIGTERM");
  expect((await gateway.result).status).toBe(0);
  expect(gateway.decisions().filter(({ route }) => route?.includes("chat"))).toHaveLength(18);
});

test("one SIGHUP reloads every thread, and one SIGTERM drains them", async () => {
  const gateway = await serveOnTwo();
  const [[main], [other]] = await gateway.connections(1);
  const bothOf = (name) => Promise.all([main.send(name), other.send(name)]);

  gateway.rewrite({ keys: [user("alice"), user("bob"), user("carol")] });
  gateway.child.kill("SIGHUP");
  await gateway.until("reloads_total", "ok", 1);
  await gateway.waitFor(/the config is reloaded/);
  expect(await bothOf("carol")).toEqual(["ok", "ok"]);

  // Padding needs a restart, and the key that the same edit revokes stops working all the same.
  const keys = [user("alice"), user("carol", { disabled: true })];
  gateway.rewrite({ keys, policies: { padded: { scope: "tenant", padding: { auto: true } } } });
  gateway.child.kill("SIGHUP");
  await gateway.waitFor(/Z","reason":"cores: the policy padded has padding/);
  expect(await bothOf("carol")).toEqual(["invalid_api_key", "invalid_api_key"]);

  const replies = [main, other].map(({ send }) => send("alice", "hold on"));
  await gateway.untilHeld(2);
  gateway.child.kill("SIGTERM");
  await expect.poll(() => gateway.statusOf("/readyz"), PATIENCE).toBe(503);
  for (const { end } of gateway.held) end();
  expect(await Promise.all(replies)).toEqual(["ok", "ok"]);
  const { status, stdout, stderr } = await gateway.result;
  expect(status).toBe(0);
  expect(stdout.match(/Ready|listening/g)).toEqual(["listening", "Ready"]);
  expect(stderr.match(/the config is reloaded/g)).toHaveLength(1);
});

test("a busy thread sheds connections, and no client loses a request by it", async () => {
  // A preloaded script stands in for load, so that every thread finds itself busy.
  const script = join(scratchFolder(), "busy.cjs");
  writeFileSync(script, "performance.eventLoopUtilization = () => ({ utilization: 1 });");
  const gateway = await serveOnTwo({}, { env: { NODE_OPTIONS: `--require ${script}` } });
  const asked = { model: "m", messages: say("counted"), max_tokens: 1 };
  const sdkOn = ({ client }) =>
    new OpenAI({
      baseURL: `${gateway.url}/v1`,
      apiKey: keyOf("alice"),
      maxRetries: 0,
      fetch: undiciFetch,
      fetchOptions: { dispatcher: client },
    }).chat.completions;
  const finishOf = async (reply) => expect((await reply).choices[0].finish_reason).toBe("stop");
  const ways = [
    async ({ send }) => expect(await send("alice", "counted")).toBe("ok"),
    (connection) => finishOf(sdkOn(connection).create(asked)),
    (connection) => finishOf(sdkOn(connection).stream(asked).finalChatCompletion()),
  ];

  let sentCount = 0;
  for (const ask of ways) {
    const [main, other] = await gateway.connections(6);
    await Promise.all(main.map(({ close }) => close()));
    let reconnectionCount = 0;
    for (const { client } of other) client.on("connect", () => reconnectionCount++);
    while (reconnectionCount === 0) {
      await Promise.all(other.map(ask));
      sentCount += other.length;
    }
    await Promise.all(other.map(({ close }) => close()));
  }
  expect(gateway.engine.requestsWith("counted")).toHaveLength(sentCount);
});

test("the whole gateway exits with 1 if a thread dies", async () => {
  // A preloaded script stands in for a bug, which it commits when this file appears.
  const [script, trigger] = ["bug.cjs", "now"].map((name) => join(scratchFolder(), name));
  const bug = `if (require("node:worker_threads").workerData?.desk) setInterval(() => {
    if (require("node:fs").existsSync(${JSON.stringify(trigger)})) throw new Error("a bug");
  }, 20);`;
  writeFileSync(script, bug);
  const gateway = await serveOnTwo({}, { env: { NODE_OPTIONS: `--require ${script}` } });
  writeFileSync(trigger, "");
  const { status, stderr } = await gateway.result;
  expect(status).toBe(1);
  expect(stderr).toContain("a thread that served callers has died");
});

test("a proxy's user has one rate on all threads", async () => {
  const proxy = { tenantHeader: "x-team", userHeader: "x-user", tenants: ["acme"] };
  const gateway = await serveOnTwo({
    keys: [user("alice"), { name: "front", key: keyOf("front"), policy: "slow", proxy }],
    policies: { slow: { rate: { requestsPerMinute: 1 } } },
  });
  const [[first], [second]] = await gateway.connections(1);
  async function statusOn({ client }, name) {
    const headers = { authorization: `Bearer ${keyOf("front")}`, "x-team": "acme", "x-user": name };
    const body = JSON.stringify({ model: "m", messages: say("hi"), max_tokens: 1 });
    const path = "/v1/chat/completions";
    const reply = await client.request({ method: "POST", path, headers, body });
    await reply.body.dump();
    return reply.statusCode;
  }
  expect(await statusOn(first, "ann")).toBe(200);
  expect([await statusOn(second, "ann"), await statusOn(second, "ben")]).toEqual([429, 200]);
});
