// @module-tag outside
// The leak comes from a small proxy before the engine, which strips `cache_salt` when told to.
import { execFileSync } from "node:child_process";
import { request as forward } from "node:http";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { expectReadable, readStatus, signIn } from "../../../../testing/admin-pages.ts";
import { sharedEngine, THIN } from "../../../../testing/engines/python-engine.ts";
import { ADMIN_KEY, configOf, gatewayForTest, say } from "../../../../testing/gateway.ts";
import { serveHttp } from "../../../../testing/http-server.ts";
import { HEAVY } from "../../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../../testing/scratch.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";
import { formatReport } from "../../../commands/doctor/report.ts";

/** The engine core among the descendants of a process. */
function coreUnder(root) {
  const rows = execFileSync("ps", ["-eo", "pid=,ppid=,args="], { encoding: "utf8" })
    .split("\n")
    .map((line) => line.trim().split(/\s+/));
  const family = new Set([String(root)]);
  for (const member of family)
    for (const [pid, parent] of rows) if (parent === member) family.add(pid);
  return Number(rows.find(([pid, , name]) => family.has(pid) && name.includes("EngineCore"))[0]);
}

async function startProxy() {
  const proxy = { target: undefined, stripsSalt: false };
  const { url } = await serveHttp(async (request, response) => {
    const sent = await text(request);
    const body =
      proxy.stripsSalt && sent
        ? JSON.stringify({ ...JSON.parse(sent), cache_salt: undefined })
        : sent;
    const { "content-length": _length, ...headers } = request.headers;
    const onward = forward(
      proxy.target + request.url,
      { method: request.method, headers, agent: false },
      (reply) =>
        reply
          .on("error", () => response.destroy())
          .pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    onward.on("error", () => response.destroy()).end(body);
    response.on("close", () => onward.destroy());
  });
  return Object.assign(proxy, { url });
}

test(
  "the status page is right while real vLLM hangs, leaks, dies and comes back",
  HEAVY,
  async (context) => {
    const proxy = await startProxy();
    async function startEngine() {
      const engine = sharedEngine("vllm", [], THIN);
      onTestFinished(() => engine.stop());
      const entry = await engine.entry(context);
      [proxy.target] = entry.urls;
      return { entry, core: coreUnder(engine.pid()) };
    }
    const { entry, core } = await startEngine();
    const models = { m: { ...entry, urls: [proxy.url], probeIntervalMs: 5000 } };
    const settings = { models, state: scratchFolder() };
    const gateway = await gatewayForTest(settings);
    const { page } = await signIn(context, `${gateway.adminUrl}/status`, ADMIN_KEY);
    async function expectPage(name, pattern) {
      const startedMs = performance.now();
      await expect
        .poll(async () => (await readStatus(gateway)).all, { interval: 250 })
        .toMatch(pattern);
      console.log(`${name}: shown after ${Math.round(performance.now() - startedMs)} ms`);
      await page.reload();
      expect(await page.locator("main").innerText()).toMatch(pattern);
      await expectReadable(page, `vllm-${name}`);
    }
    const GREEN = /Nothing needs attention/;
    await gateway.chat("alice", say("Hello"));
    await expectPage("well", GREEN);

    process.kill(core, "SIGSTOP");
    const waiting = gateway.chat("alice", say("Are you there?"));
    await expectPage("hung", /Needs attention now.*is hung.*restart it/s).finally(() =>
      process.kill(core, "SIGCONT"),
    );
    await waiting;
    await expectPage("resumed", GREEN);

    proxy.stripsSalt = true;
    await expectPage("leaking", /Needs attention now.*let one domain hit.*kvfence reopen/s);
    proxy.stripsSalt = false;
    expect(formatReport(await assessDeployment(configOf(settings)))).toContain(
      `kvfence reopen --config FILE --replica ${proxy.url}`,
    );
    await gateway.admin("reopen", { replica: proxy.url });
    await expectPage("reopened", GREEN);

    process.kill(core, "SIGKILL");
    await expectPage("dead", /Needs attention now.*is down.*Start the engine/s);
    await startEngine();
    await expectPage("back", GREEN);
    await gateway.chat("alice", say("Hello again"));
  },
);
