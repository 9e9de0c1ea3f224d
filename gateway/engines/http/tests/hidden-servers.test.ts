// The engines are doubles: sixteen real ones would not fit a test machine.
import { createHash } from "node:crypto";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { runCli } from "../../../../testing/cli.ts";
import { modelsAt, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import {
  ADMIN_KEY,
  configOf,
  freshText,
  gatewayForTest,
  say,
  under,
  user,
} from "../../../../testing/gateway.ts";
import { serveHttp } from "../../../../testing/http-server.ts";
import { SLOW } from "../../../../testing/slow.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";

const SUPPORT = freshText(300);
const CONFIG = {
  publicPrompts: { support: { text: SUPPORT } },
  policies: { open: { scope: "shared" } },
  keys: [user("alice"), user("bob"), user("anyone", { policy: "open" })],
};

const gatewayTo = (url, settings, kind = "vllm") =>
  gatewayForTest({ ...CONFIG, models: modelsAt(kind, [url], settings) });

async function doctorOf(url, settings, kind = "vllm") {
  const report = await assessDeployment(
    configOf({ ...CONFIG, models: modelsAt(kind, [url], settings) }),
  );
  return report.models[0].replicas;
}

async function outcomeOf(gateway, name) {
  const response = await gateway.post(name, { messages: under(SUPPORT, "hi") });
  return (await response.json()).error?.code ?? response.headers.get("kvfence-public");
}

/** Sends each request to the engine that `choose` gives the number of. */
function routerTo(engines, choose) {
  return serveHttp(async (request, response) => {
    const body = request.method === "POST" ? await text(request) : undefined;
    const { url } = engines[choose(body && JSON.parse(body)) % engines.length];
    const reply = await fetch(url + request.url, { method: request.method, body });
    response.writeHead(reply.status).end(await reply.text());
  });
}

const byOpening = (body) => {
  const opening = String(body?.prompt ?? body?.messages[0].content ?? "");
  return createHash("sha256").update(opening.slice(0, 100)).digest()[0];
};

test.each([
  ["vllm", {}],
  ["sglang", {}],
  ["openai", { dataParallel: 3 }],
])("on %s, each rank is probed, warmed and routed as a replica", SLOW, async (kind, settings) => {
  const engine = await startFakeEngine({ rankCount: 3 });
  const gateway = await gatewayTo(engine.url, settings, kind);
  expect(await gateway.metric("replicas", '"ready"')).toBe(3);

  const ranks = new Set();
  for (let conversation = 0; conversation < 40; conversation++) {
    const messages = under(SUPPORT, freshText(300));
    expect((await gateway.chat("alice", messages)).cached).toBeGreaterThan(300);
    expect((await gateway.chat("alice", messages)).cached).toBeGreaterThan(600);
    ranks.add(engine.requestsWith(messages[1].content).at(-1).headers["x-data-parallel-rank"]);
    expect((await gateway.chat("bob", messages)).cached).toBeLessThan(400);
  }
  expect([...ranks].sort()).toEqual(["0", "1", "2"]);

  const replicas = await doctorOf(engine.url, settings, kind);
  expect(replicas.map(({ name, promises }) => [name, promises.P1.holds])).toEqual(
    ["", "#1", "#2"].map((rank) => [engine.url + rank, true]),
  );
});

test.each(["vllm", "openai"])(
  "on %s, cache: none does not hide ranks that ignore salts",
  async (kind) => {
    const engine = await startFakeEngine({ rankCount: 2, honoursSalt: false });
    const [{ promises }] = await doctorOf(engine.url, { cache: "none" }, kind);
    expect(promises.P1).toMatchObject({ holds: false, how: expect.stringContaining("leak") });
    const gateway = await gatewayTo(engine.url, { cache: "none" }, kind);
    expect(await outcomeOf(gateway, "alice")).toBe("isolation_failed");
  },
);

test(
  "doctor finds the one pod in sixteen that leaks, behind a router that shows no sign",
  SLOW,
  async () => {
    const engines = await Promise.all(Array.from({ length: 16 }, () => startFakeEngine()));
    const router = await routerTo(engines, byOpening);
    expect((await doctorOf(router.url))[0].promises.P1.holds).toBe(true);
    engines[5].honoursSalt = false;
    expect((await doctorOf(router.url))[0].promises.P1.holds).toBe(false);
  },
);

test.each([
  ["different processes", (engines) => routerTo(engines, takingTurnsAtGets())],
  ["lists 2 servers", ([engine]) => Object.assign(engine, { intercept: listsWorkers })],
])("where %s, P1 is not claimed and no namespace is shared", async (sign, hide) => {
  const { url } = await hide([await startFakeEngine(), await startFakeEngine()]);
  const [{ promises, findings }] = await doctorOf(url);
  expect([promises.P1.holds, findings[0].problem]).toEqual([false, expect.stringContaining(sign)]);

  const gateway = await gatewayTo(url);
  expect(gateway.logs.find(({ msg }) => msg.includes("several servers")).sign).toContain(sign);
  expect(await gateway.metric("replica_probe", '"unverified"')).toBe(1);
  expect(await outcomeOf(gateway, "alice")).toBe("copy");
});

const answersListsWith =
  (status) =>
  ({ route }, response) =>
    ["/engines", "/workers", "/metrics"].includes(route) && response.writeHead(status).end();

test("a server gets no traffic until it has been identified once", async () => {
  const engine = await startFakeEngine({ intercept: answersListsWith(503) });
  const gateway = await gatewayTo(engine.url, { probeIntervalMs: 100 });
  expect(await outcomeOf(gateway, "alice")).toBe("isolation_unproven");
  expect((await doctorOf(engine.url))[0].findings[0].problem).toContain("the probe did not run");

  engine.intercept = () => false;
  await expect.poll(() => outcomeOf(gateway, "alice")).toBe("shared");
  const failureCount = () =>
    gateway.logs.filter(({ task }) => task?.includes("identifying")).length;
  const failedBefore = failureCount();
  engine.intercept = answersListsWith(503);
  await expect.poll(failureCount).toBeGreaterThan(failedBefore + 1);
  expect(await outcomeOf(gateway, "alice")).toBe("shared");
});

test.each([401, 403, 404, 501])(
  "a proxy may refuse the routes that identify it with %i",
  async (status) => {
    const engine = await startFakeEngine({ intercept: answersListsWith(status) });
    expect(await outcomeOf(await gatewayTo(engine.url), "alice")).toBe("shared");
  },
);

test("a router that gains servers later loses its claim then", async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayTo(engine.url, { probeIntervalMs: 100 });
  expect(await outcomeOf(gateway, "alice")).toBe("shared");
  engine.intercept = listsWorkers;
  await expect.poll(() => outcomeOf(gateway, "alice")).toBe("copy");
});

test("ranks are counted again after a restart that no health check saw", SLOW, async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayTo(engine.url, { probeIntervalMs: 100 });
  Object.assign(engine, { rankCount: 2, startedAt: "later" });
  await expect.poll(() => gateway.metric("replicas", '"ready"')).toBe(2);
});

function takingTurnsAtGets() {
  let count = 0;
  // Each reading is two requests.
  return (body) => (body ? 0 : Math.floor(count++ / 2));
}

function listsWorkers({ route }, response) {
  return route === "/workers" && response.end(JSON.stringify({ workers: [{}, {}] }));
}

/** A replica that took Alice's prompt, and was then found to leak. */
async function leakedReplica() {
  const engine = await startFakeEngine();
  const gateway = await gatewayTo(engine.url, { probeIntervalMs: 100 });
  await gateway.chat("alice", say("a secret"));
  engine.honoursSalt = false;
  await expect.poll(() => outcomeOf(gateway, "anyone")).toBe("isolation_failed");
  const logged = (words) => gateway.logs.filter(({ msg }) => msg.includes(words)).length;
  return { engine, gateway, logged };
}

test("a replica that leaked stays closed through an outage, a reload and a passed probe", async () => {
  const { engine, gateway, logged } = await leakedReplica();
  await engine.close();
  await expect.poll(() => logged("is down")).toBe(1);
  const back = await startFakeEngine({ startedAt: engine.startedAt }, engine.port);
  const passCount = () => gateway.logs.filter(({ outcome }) => outcome === "isolated").length;
  const passedBefore = passCount();
  await expect.poll(passCount).toBeGreaterThan(passedBefore);
  await expect.poll(() => outcomeOf(gateway, "anyone")).toBe("isolation_failed");

  const changed = modelsAt("vllm", [engine.url], { probeIntervalMs: 150 });
  gateway.reload(() => configOf({ ...CONFIG, models: changed }));
  await expect.poll(() => logged("is up")).toBe(3);
  await expect.poll(() => outcomeOf(gateway, "alice")).not.toBe("model_unavailable");
  expect(await outcomeOf(gateway, "alice")).toBe("isolation_failed");

  // A tier outside the process may have kept what it held.
  Object.assign(back, { startedAt: "later", honoursSalt: false });
  const leakCount = () => gateway.logs.filter(({ outcome }) => outcome === "leaks").length;
  const leakedBefore = leakCount();
  await expect.poll(leakCount).toBeGreaterThan(leakedBefore);
  await expect.poll(() => outcomeOf(gateway, "anyone")).not.toBe("model_unavailable");
  expect(await outcomeOf(gateway, "anyone")).toBe("isolation_failed");

  Object.assign(back, { startedAt: "latest", honoursSalt: true });
  await expect.poll(() => outcomeOf(gateway, "alice")).toBe("shared");
});

test("the operator can reopen it, and it must then pass the probe", SLOW, async () => {
  const { engine, gateway } = await leakedReplica();
  const reopen = (url) =>
    runCli(["reopen", "--url", gateway.adminUrl, "--admin-key", ADMIN_KEY, "--replica", url]);
  expect(await reopen("http://127.0.0.1:1")).toMatchObject({ status: 1 });

  expect(await reopen(`${engine.url}/v1`)).toMatchObject({ status: 0 });
  await expect.poll(() => outcomeOf(gateway, "anyone")).toBe("copy");
  expect(await outcomeOf(gateway, "alice")).toBe("isolation_failed");

  engine.honoursSalt = true;
  await expect
    .poll(async () => {
      // A probe that was under way may still find the leak.
      const outcome = await outcomeOf(gateway, "alice");
      if (outcome === "isolation_failed") await gateway.admin("reopen", { replica: engine.url });
      return outcome;
    })
    .toBe("shared");
});
