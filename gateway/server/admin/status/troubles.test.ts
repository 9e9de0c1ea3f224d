// @module-tag slow
// The engines are doubles on real sockets, so that they can be made to fail, hang and leak.
import { mkdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readStatus, visitor } from "../../../../testing/admin-pages.ts";
import { modelsAt, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import {
  ADMIN_KEY,
  configOf,
  freshText,
  gatewayForTest,
  say,
  user,
} from "../../../../testing/gateway.ts";
import { serveHttp } from "../../../../testing/http-server.ts";
import { bearer, startIssuer } from "../../../../testing/issuer.ts";
import { officeGateway } from "../../../../testing/mcp.ts";
import { scratchFolder } from "../../../../testing/scratch.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";
import { formatReport } from "../../../commands/doctor/report.ts";

const CUE = "the-cue";
const TOLD = /Cause .+ Since \d{4}-.+ UTC, \d+ s ago Remedy \w/;

async function setUp(settings, changes) {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url], settings),
    ...changes,
  });
  const ask = (name, options) => gateway.post(name, { messages: say(CUE) }, options);
  return { engine, gateway, ask, red: async () => (await readStatus(gateway)).red };
}

test("an engine that answers probes and pings, but fails callers, is red until it serves one", async () => {
  const { engine, gateway, ask, red } = await setUp();
  engine.script(CUE, (response) => response.writeHead(400).end());
  for (const name of ["alice", "bob", "zoe"]) expect((await ask(name)).status).toBe(400);
  expect((await readStatus(gateway)).all).toContain("Nothing needs attention");

  engine.script(CUE, (response) => response.writeHead(500).end());
  for (let count = 0; count < 8; count++) await ask("alice");
  expect(await readStatus(gateway)).toMatchObject({
    red: "",
    amber: expect.stringContaining("one caller of acme"),
  });
  await ask("zoe");
  expect(await red()).toMatch(/fails every request.*status 500.*restart it/);
  expect(await red()).toMatch(TOLD);

  await gateway.chat("bob", say("Hello"));
  expect((await readStatus(gateway)).all).toContain("Nothing needs attention");
});

test("requests that all fail short of the engine show too, until one is served", async () => {
  const issuer = await startIssuer();
  issuer.isDown = true;
  const { gateway, ask, red } = await setUp({}, { issuers: { corp: issuer.entry } });
  for (let count = 0; count < 10; count++) await ask("a-stranger");
  expect(await readStatus(gateway)).toMatchObject({
    red: "",
    amber: expect.stringMatching(/Every request is refused.*401 invalid_api_key/),
  });

  const headers = bearer(await issuer.sign());
  for (let count = 0; count < 3; count++) await ask("", { headers });
  expect(await red()).toMatch(/Every request fails.*503 issuer_unavailable/);
  expect(await red()).toMatch(TOLD);

  await gateway.chat("bob", say("Hello"));
  expect((await readStatus(gateway)).all).toContain("Nothing needs attention");
});

test("an engine that rejects every request is shown under its model", async () => {
  const { engine, gateway, ask } = await setUp();
  engine.script(CUE, (response) => response.writeHead(400).end());
  for (let count = 0; count < 10; count++) await ask(count % 2 ? "alice" : "zoe");
  const { amber } = await readStatus(gateway);
  expect(amber).toMatch(/Every request for m is refused.*400 engine_rejected/);
});

test("it is red while hung requests still wait, and cancellations alone leave it green", async () => {
  const names = ["alice", "bob", "zoe"];
  async function hangAll({ engine, ask }) {
    const hangUp = new AbortController();
    engine.script(CUE, () => {});
    for (const name of names) ask(name, hangUp).catch(() => {});
    await expect.poll(() => engine.requestsWith(CUE).length).toBe(3);
    return hangUp;
  }
  const patient = await setUp({ hangTimeoutMs: 600_000 });
  (await hangAll(patient)).abort();
  await expect
    .poll(() => patient.gateway.logs.filter(({ outcome }) => outcome === "client_closed"))
    .toHaveLength(3);
  expect(await patient.red()).toBe("");

  const strict = await setUp({ hangTimeoutMs: 600 });
  await hangAll(strict);
  await expect.poll(strict.red).toMatch(/fails every request.*get no answer/);
});

test("a replica that is down is named, and so is the tenant that has no other", async () => {
  const [own, common] = [await startFakeEngine(), await startFakeEngine()];
  const urls = [{ url: own.url, pool: "acme" }, common.url];
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", urls, { healthIntervalMs: 50 }),
  });
  await own.close();
  const red = async () => (await readStatus(gateway)).red;
  await expect.poll(red).toMatch(/is down.*ECONNREFUSED.*Start the engine/);
  expect(await red()).toMatch(/No replica of m can serve the tenant acme.*pool: acme/);
  expect(await red()).toMatch(TOLD);
  expect(await red()).not.toContain(common.url);
});

test("an MCP server is red while it is away or refuses to list its tools", async () => {
  const { office, gateway, open } = await officeGateway();
  const red = async () => (await readStatus(gateway)).red;
  const { names } = await open();
  expect(await red()).toBe("");
  expect(office.requests.map(({ authorization }) => authorization)).toEqual([undefined]);

  office.intercept = (_request, response) => response.writeHead(401).end();
  await names();
  expect(await red()).toMatch(/MCP server office is down.*status 401/);
  office.intercept = () => false;
  await names();
  expect(await red()).toBe("");

  await office.close();
  expect(await red()).toMatch(/MCP server office is down.*mcpServers.office/);
  expect(await red()).toMatch(TOLD);
  await serveHttp((_request, response) => response.end(), Number(new URL(office.url).port));
  expect(await red()).toBe("");
});

test("the page and doctor both name kvfence reopen while a mended engine stays closed", async () => {
  const engine = await startFakeEngine({ honoursSalt: false });
  const settings = {
    models: modelsAt("vllm", [engine.url], { healthIntervalMs: 50 }),
    state: scratchFolder(),
  };
  const gateway = await gatewayForTest(settings);
  const doctor = () => assessDeployment(configOf(settings));
  const command = `kvfence reopen --config FILE --replica ${engine.url}`;
  engine.honoursSalt = true;
  expect((await readStatus(gateway)).red).toContain(command);
  const report = await doctor();
  expect(report.ok).toBe(false);
  expect(formatReport(report)).toContain(command);

  await gateway.admin("reopen", { replica: engine.url });
  await expect
    .poll(async () => (await readStatus(gateway)).all)
    .toContain("Nothing needs attention");
  expect((await doctor()).ok).toBe(true);
});

test("while the state store is away, the form still shows the page, which says so", async () => {
  const folder = scratchFolder();
  const state = join(folder, "state");
  mkdirSync(state);
  const { gateway, red } = await setUp({}, { state });
  const earlier = visitor(gateway);
  await earlier.post("/status/sign-in", { key: ADMIN_KEY });
  renameSync(state, join(folder, "away"));
  writeFileSync(state, "");
  await expect.poll(red).toMatch(/state store cannot be read.*Cause E[A-Z]+ .*kvfence doctor/);
  const browser = visitor(gateway);
  expect((await browser.post("/status/sign-in", { key: "wrong" })).status).toBe(401);
  const { words } = await browser.post("/status/sign-in", { key: ADMIN_KEY });
  expect(words).toMatch(/shown once.*state store cannot be read/);
  expect(browser.cookie).toBe("");

  rmSync(state);
  renameSync(join(folder, "away"), state);
  await expect.poll(red).toBe("");
});

test("tenants that get no cache are shown with a reason, and padding hides hits there too", async () => {
  const policies = { none: { scope: "request" }, padded: { padding: { ttftMs: 1 } } };
  const keys = [
    ...["repeats", "varies"].map((name) => user(name, { tenant: name })),
    user("alone", { tenant: "alone", policy: "none" }),
    ...["hits", "misses"].map((name) => user(name, { tenant: name, policy: "padded" })),
  ];
  const { gateway } = await setUp({}, { policies, keys });
  const text = freshText(600);
  await Promise.all(
    keys.map(async ({ user: name }) => {
      for (let count = 0; count < 20; count++)
        await gateway.chat(name, say(["varies", "misses"].includes(name) ? freshText(600) : text));
    }),
  );
  const [, section] = /get no cache(.*)Public prompts/.exec((await readStatus(gateway)).all);
  expect(section).toMatch(/alone on m, 20 requests It has a policy with scope: request/);
  expect(section).toMatch(
    /varies on m, 20 requests Its prompts may begin with something that changes/,
  );
  for (const name of ["hits", "misses"])
    expect(section).toContain(`${name} on m, 20 requests It has a policy with padding`);
  expect(section).not.toContain("repeats");
});
