import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startCli } from "../../../testing/cli.ts";
import { eventsOf, freshText, gatewayForTest, say, under } from "../../../testing/gateway.ts";
import { freePort } from "../../../testing/http-server.ts";
import { needProgram, OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SLOW } from "../../../testing/slow.ts";

const TOKEN = "the-worker-token-for-tests";
const SUPPORT = freshText(600);
const publicPrompts = { support: { text: SUPPORT } };
const models = { m: { engine: "embedded", source: "tiny", threads: 1 } };
const LONG_REPLY = { messages: say("go"), stream: true, max_tokens: 4000 };

const workerPidOf = (gateway) => gateway.logs.findLast((line) => line.workerPid).workerPid;

async function startWorker(port, ...flags) {
  const args = ["worker", "--source", "tiny", "--threads", "1", "--listen", `127.0.0.1:${port}`];
  const worker = startCli([...args, ...flags], { KVFENCE_WORKER_TOKEN: TOKEN });
  const [url] = await worker.waitFor(/grpcs?:\S+/);
  return { ...worker, url };
}

const inFrontOf = (urls, fields) => ({
  publicPrompts,
  models: { m: { engine: "worker", urls, token: TOKEN, healthIntervalMs: 100, ...fields } },
});

test(
  "a worker killed mid-stream gives an error event, and returns with its prompts warm",
  SLOW,
  async () => {
    const gateway = await gatewayForTest({ models, publicPrompts });
    const stream = await gateway
      .client("alice")
      .chat.completions.create({ model: "m", ...LONG_REPLY });
    const pid = workerPidOf(gateway);
    process.kill(pid, "SIGKILL");
    await expect(async () => {
      for await (const _chunk of stream);
    }).rejects.toMatchObject({ code: "engine_failed" });
    expect(await gateway.statusOf("/healthz")).toBe(200);

    await expect.poll(() => workerPidOf(gateway)).not.toBe(pid);
    await expect.poll(() => gateway.statusOf("/readyz")).toBe(200);
    expect((await gateway.chat("bob", under(SUPPORT, "hi"))).cached).toBeGreaterThanOrEqual(608);
  },
);

test(
  "after 200 requests cancelled at every stage, nothing is pinned or running",
  SLOW,
  async () => {
    const gateway = await gatewayForTest({ models, publicPrompts });
    async function cancelOne(index) {
      const cancel = new AbortController();
      const messages = under(SUPPORT, freshText(150));
      if (index % 2 === 0) setTimeout(() => cancel.abort(), index % 40);
      const name = ["alice", "bob", "zoe"][index % 3];
      const body = { ...LONG_REPLY, messages, stream: index % 4 !== 0 };
      await gateway.post(name, body, { signal: cancel.signal }).catch(() => {});
      cancel.abort();
    }
    for (let index = 0; index < 200; index += 10) {
      await Promise.all(Array.from({ length: 10 }, (_, offset) => cancelOne(index + offset)));
    }
    await expect.poll(() => gateway.metric("worker_requests")).toBe(0);
    expect(await gateway.metric("worker_blocks", "pinned")).toBe(0);
    expect(await gateway.metric("worker_blocks", "idle")).toBeGreaterThan(0);
    expect(await gateway.metric("worker_blocks")).toBe(32_768 / 16);
    expect(await gateway.metric("requests_total", "client_closed")).toBeGreaterThanOrEqual(100);
    expect(gateway.logs.filter((line) => line.workerPid)).toHaveLength(1);
  },
);

test(
  "a short request finishes while a neighbour's long prompt is still being read",
  SLOW,
  async () => {
    const gateway = await gatewayForTest();
    const long = gateway.chat("bob", say(freshText(15_000))).then(() => "long");
    await expect.poll(() => gateway.metric("worker_blocks", "pinned")).toBeGreaterThan(0);
    const short = gateway.chat("alice", say("hi"), { max_tokens: 5 }).then(() => "short");
    expect(await Promise.race([long, short])).toBe("short");
    await long;
  },
);

test(
  "a worker sent SIGTERM, as by a service manager, finishes its streams first",
  SLOW,
  async () => {
    const gateway = await gatewayForTest({ models });
    const response = await gateway.post("alice", { ...LONG_REPLY, max_tokens: 1000 });
    process.kill(workerPidOf(gateway), "SIGTERM");
    expect((await eventsOf(response)).at(-1)).toBe("[DONE]");
  },
);

test("a frozen worker ends the stream with a timeout", SLOW, async () => {
  const gateway = await gatewayForTest({ models, limits: { stallTimeoutMs: 500 } });
  const response = await gateway.post("alice", LONG_REPLY);
  process.kill(workerPidOf(gateway), "SIGSTOP");
  expect((await eventsOf(response)).at(-1).error.code).toBe("engine_timeout");
});

test("a shutdown ends a stream that outlives its deadline with an error event", async () => {
  const gateway = await gatewayForTest({ limits: { drainTimeoutMs: 1 } });
  const events = eventsOf(await gateway.post("alice", LONG_REPLY));
  await gateway.close();
  expect((await events).at(-1).error.code).toBe("shutting_down");
});

test(
  "a stand-alone worker gets traffic only once it is prepared, also after a restart",
  SLOW,
  async () => {
    const port = await freePort();
    const gateway = await gatewayForTest(inFrontOf([`127.0.0.1:${port}`]));
    const refused = await gateway.post("alice", { messages: say("hi") });
    expect([refused.status, (await refused.json()).error.code]).toEqual([503, "model_unavailable"]);

    for (const name of ["alice", "bob"]) {
      const worker = await startWorker(port);
      await expect.poll(() => gateway.statusOf("/readyz")).toBe(200);
      expect((await gateway.chat(name, under(SUPPORT, "hi"))).cached).toBeGreaterThanOrEqual(608);
      worker.child.kill("SIGTERM");
      expect((await worker.result).status).toBe(0);
      await expect.poll(() => gateway.statusOf("/readyz")).toBe(503);
    }
  },
);

test("TLS works with the right authority and token, and only then", OUTSIDE, async (context) => {
  needProgram(context, "openssl");
  const folder = scratchFolder();
  const [key, caFile] = [join(folder, "key.pem"), join(folder, "cert.pem")];
  const request =
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost";
  execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", caFile], {
    stdio: "ignore",
  });
  const worker = await startWorker(0, "--tls-cert", caFile, "--tls-key", key);
  const urls = [worker.url.replace("127.0.0.1", "localhost")];

  const statusWith = async (fields) => {
    const gateway = await gatewayForTest(inFrontOf(urls, fields));
    return (await gateway.post("alice", { messages: say("hi"), max_tokens: 1 })).status;
  };
  expect(await statusWith({ caFile })).toBe(200);
  expect(await statusWith({})).toBe(503);
  expect(await statusWith({ caFile, token: "another-token-of-some-length" })).toBe(503);
});
