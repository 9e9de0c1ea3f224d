import { randomBytes } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import OpenAI from "openai";
import { pino } from "pino";
import { onTestFinished } from "vitest";
import { startGateway } from "../gateway/server/gateway.ts";
import { checkConfig } from "../proto/config/config.ts";
import { openTinyWorker } from "./tiny-worker.ts";

export const SECRET = "a-secret-for-tests-0123456789-0123456789";
export const ADMIN_KEY = "the-admin-key-for-tests";

export const keyOf = (name) => `key-for-tests-of-${name}`;

/** A key entry whose key is `keyOf(name)`. */
export function user(name, fields = {}) {
  return { key: keyOf(name), tenant: "acme", user: name, ...fields };
}

/** Text of this many bytes that no cache has seen. */
export function freshText(length) {
  return randomBytes(length).toString("base64url").slice(0, length);
}

export const say = (content) => [{ role: "user", content }];
export const under = (system, content) => [{ role: "system", content: system }, ...say(content)];

export function configOf(changes = {}) {
  const checked = checkConfig(
    {
      listen: "127.0.0.1:0",
      admin: { listen: "127.0.0.1:0", key: ADMIN_KEY },
      secret: SECRET,
      limits: { drainTimeoutMs: 100 },
      models: { m: { engine: "embedded", source: "tiny", threads: 1 } },
      keys: [user("alice"), user("bob"), user("zoe", { tenant: "globex" })],
      ...changes,
    },
    process.cwd(),
  );
  if (checked.mistakes) throw new Error(JSON.stringify(checked.mistakes));
  return checked.config;
}

/**
 * A real gateway on real sockets, with ways to call it. Its model is named `m`, and is
 * `tiny` on a worker of its own unless `changes` has `models`.
 */
export async function openGateway(changes = {}) {
  const worker = changes.models ? undefined : await openTinyWorker();
  const models = changes.models ?? { m: worker.entry };
  const logs = [];
  const log = pino({ level: "debug" }, { write: (line) => logs.push(JSON.parse(line)) });
  const state = mkdtempSync(join(tmpdir(), "kvfence-state-"));
  const running = await startGateway(
    configOf({ state, witness: join(state, "witness.json"), ...changes, models }),
    log,
  );
  async function close() {
    await running.close();
    await worker?.close();
    rmSync(state, { recursive: true, force: true });
  }
  const gateway = { ...running, close };
  await gateway.started.catch(async (error) => {
    await gateway.close();
    throw error;
  });

  return { ...gateway, models, logs, ...callsTo(gateway) };
}

/** Ways to call the gateway at `url` and `adminUrl`. */
export function callsTo(gateway) {
  function post(name, body, { path = "/v1/chat/completions", headers, signal } = {}) {
    const isRaw = typeof body === "string" || body instanceof Uint8Array;
    return fetch(gateway.url + path, {
      method: "POST",
      headers: { authorization: `Bearer ${keyOf(name)}`, ...headers },
      body: isRaw ? body : JSON.stringify({ model: "m", ...body }),
      signal,
    });
  }

  /** One greedy chat reply, which must succeed. */
  async function chat(name, messages, fields = {}, headers = {}) {
    const response = await post(
      name,
      { messages, max_tokens: 1, temperature: 0, ...fields },
      { headers },
    );
    const body = await response.json();
    if (!response.ok) throw new Error(`${response.status} ${JSON.stringify(body)}`);
    return {
      body,
      headers: response.headers,
      text: body.choices[0].message.content,
      prompt: body.usage?.prompt_tokens,
      cached: body.usage?.prompt_tokens_details?.cached_tokens,
    };
  }

  /** The sum of a metric's series whose labels include `label`. */
  async function metric(name, label = "") {
    const headers = { authorization: `Bearer ${ADMIN_KEY}` };
    const text = await (await fetch(`${gateway.adminUrl}/metrics`, { headers })).text();
    const lines = text.split("\n").filter((line) => new RegExp(`^kvfence_${name}[{ ]`).test(line));
    const values = lines
      .filter((line) => line.includes(label))
      .map((line) => line.split(" ").at(-1));
    return values.length === 0 ? undefined : values.reduce((sum, value) => sum + Number(value), 0);
  }

  /** As `chat`, but `cached` is the engine's own hit. The reply's count, which hides a miss, is `told`. */
  async function chatForHit(...request) {
    const missedTokens = async () => (await metric("prefix_missed_tokens")) ?? 0;
    const missedBefore = await missedTokens();
    const reply = await chat(...request);
    const missed = (await missedTokens()) - missedBefore;
    return { ...reply, told: reply.cached, cached: reply.cached - missed };
  }

  const client = (name) =>
    new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: keyOf(name), maxRetries: 0 });
  const statusOf = async (path) => (await fetch(gateway.url + path)).status;

  async function admin(action, body) {
    const headers = { authorization: `Bearer ${ADMIN_KEY}` };
    const options = { method: "POST", headers, body: JSON.stringify(body) };
    const response = await fetch(`${gateway.adminUrl}/admin/${action}`, options);
    return { status: response.status, body: await response.json() };
  }

  /** The rows of a usage report. */
  async function usage(query = "") {
    const headers = { authorization: `Bearer ${ADMIN_KEY}` };
    return (await (await fetch(`${gateway.adminUrl}/admin/usage?${query}`, { headers })).json())
      .rows;
  }
  return { post, chat, chatForHit, metric, client, statusOf, admin, usage };
}

/** The same, closed when the test ends. */
export async function gatewayForTest(changes) {
  const gateway = await openGateway(changes);
  onTestFinished(() => gateway.close());
  return gateway;
}

/** The data of each event in a streamed reply. */
export async function eventsOf(response) {
  const lines = (await response.text()).split("\n").filter((line) => line.startsWith("data: "));
  return lines.map((line) => (line === "data: [DONE]" ? "[DONE]" : JSON.parse(line.slice(6))));
}
