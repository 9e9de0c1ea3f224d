// The picker is a double, since these tests choose its answers and its faults.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ServerCredentials } from "@grpc/grpc-js";
import { expect, onTestFinished, test, vi } from "vitest";
import { delta, modelsAt, sse } from "../../../testing/engines/fake-engine.ts";
import { configOf, freshText, SECRET, say, user } from "../../../testing/gateway.ts";
import { ManualClock } from "../../../testing/manual-clock.ts";
import { naming, refusing, startFakePicker } from "../../../testing/picker/fake-picker.ts";
import { CUE, fleetWith, startPods } from "../../../testing/picker/pods.ts";
import { needProgram, OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SLOW } from "../../../testing/slow.ts";
import { assessDeployment } from "../../commands/doctor/doctor.ts";
import { formatReport } from "../../commands/doctor/report.ts";
import { Cancellation } from "../../core/cancellation.ts";
import { createLogger } from "../../core/log.ts";
import { Picker } from "./picker.ts";

const fleetOf = (settings, model, config) =>
  fleetWith(startFakePicker, settings, { verify: false, ...model }, config);
const kindsOf = ({ reports }) => reports.map(({ kind }) => kind);

test("a choice is followed, and the picker hears of the first token and the end", async () => {
  const { pods, picker, gateway, picks } = await fleetOf([{}, {}]);
  for (const [index, { endpoint }] of pods.entries()) {
    picker.answer = () => naming(`${endpoint},192.0.2.1:8000`);
    expect((await gateway.chat("alice", say(CUE))).text).toBe(`${index}`);
    await expect.poll(() => kindsOf(picker.exchanges[index])).toEqual(["first", "end"]);
  }
  expect(await picks("picked")).toBe(2);

  // The gateway retries by itself, and the picker stops counting the request.
  pods[1].script(CUE, (response) => response.writeHead(500).end());
  expect((await gateway.chat("alice", say(CUE))).text).toBe("0");
  await expect.poll(() => picker.exchanges.slice(2).map(kindsOf)).toEqual([["cancelled"]]);
});

test("an answer that was not offered is ignored, and only a 429 is final", async () => {
  const { pods, picker, gateway, picks } = await fleetOf([{}, { pool: "globex" }]);
  const [open, dedicated] = pods.map(({ endpoint }) => endpoint);
  const unfit = [naming(dedicated), naming("127.0.0.2:1"), naming(open, dedicated), naming("")];
  for (const answer of [...unfit, refusing(503), refusing(400)]) {
    picker.answer = () => answer;
    expect((await gateway.chat("alice", say(CUE))).text).toBe("0");
  }
  expect([await picks("unfit"), await picks("declined")]).toEqual([4, 2]);
  expect(picker.exchanges[0].subset).toEqual([open]);

  picker.answer = () => refusing(429);
  await expect(gateway.chat("alice", say(CUE))).rejects.toThrow(/^429/);
  expect(pods[0].requestsWith(CUE)).toHaveLength(6);
  // A tenant with replicas of its own is not the picker's to refuse.
  expect((await gateway.chat("zoe", say(CUE))).text).toBe("1");
});

test("a replica with no seat is not offered, and a caller who leaves frees the picker", async () => {
  const limits = { maxRequestsPerReplica: 1, drainTimeoutMs: 100 };
  const { pods, picker, gateway } = await fleetOf([{}, {}], {}, { limits });
  const held = [];
  pods[0].script(CUE, (response) => held.push(response));
  picker.answer = () => naming(pods[0].endpoint);
  const first = gateway.chat("alice", say(CUE));
  await expect.poll(() => held.length).toBe(1);

  picker.answer = () => undefined;
  const leaving = new AbortController();
  const second = gateway.post("zoe", { messages: say(CUE) }, leaving).catch(() => "left");
  await expect.poll(() => picker.exchanges[1]?.subset).toEqual([pods[1].endpoint]);
  leaving.abort();
  expect(await second).toBe("left");
  await expect.poll(() => kindsOf(picker.exchanges[1])).toEqual(["cancelled"]);
  held[0].end(sse(delta({}, "stop")));
  await first;
  expect(await gateway.metric("picks_total", "away")).toBe(0);
});

test("under padding the picker can match nothing, and hears nothing early", SLOW, async () => {
  const padding = { ttftMs: 300 };
  const config = { policies: { default: { scope: "tenant", padding } }, keys: [user("alice")] };
  const { picker, gateway } = await fleetOf([{}, {}], {}, config);
  const messages = say(`${CUE} ${freshText(200)}`);
  for (const index of [0, 1]) {
    const sentAtMs = performance.now();
    await gateway.chat("alice", messages);
    const exchange = picker.exchanges.at(-1);
    await expect.poll(() => kindsOf(exchange)).toEqual(["first", "end"]);
    expect(exchange.reports[0].atMs - sentAtMs).toBeGreaterThanOrEqual(padding.ttftMs);
    expect(exchange.subset, `request ${index}`).toHaveLength(1);
  }
  const openings = picker.exchanges.map(({ body }) => body.prompt.slice(0, 16));
  expect(new Set(openings).size).toBe(openings.length);
  expect(picker.receivedText()).not.toContain("cached");
});

function pickerAt(url, settings = {}, clock = new ManualClock()) {
  const { m } = configOf({
    models: modelsAt("vllm", ["http://127.0.0.2:8000"], { picker: url, ...settings }),
  }).models;
  const context = { modelName: "m", secret: SECRET, clock, log: createLogger("silent") };
  const picker = new Picker(url, m, context);
  onTestFinished(() => picker.close());
  const job = {
    request: { input: { kind: "text", text: CUE } },
    spec: { identity: { tenant: "acme" } },
    resolved: { domain: "a domain" },
    readable: { prefixes: [] },
  };
  const candidates = { decoders: [{ address: m.urls[0] }], prefillers: [] };
  const ask = (offer = () => candidates) => picker.ask(job, offer, new Cancellation());
  return { picker, clock, candidates, ask };
}

test("the picker stops counting a request whose tenant lost its replicas meanwhile", async () => {
  const double = await startFakePicker(["127.0.0.2:8000"]);
  const { candidates, ask } = pickerAt(double.url);
  const offer = vi.fn(() => {
    throw new Error("no replica");
  });
  await expect(ask(offer.mockReturnValueOnce(candidates))).rejects.toThrow("no replica");
  await expect.poll(() => double.exchanges.map(kindsOf)).toEqual([["cancelled"]]);
});

test("tenants with a reserve, and models with lanes, keep hashing", () => {
  const serves = (settings, tenant) =>
    pickerAt("grpc://127.0.0.1:1", settings).picker.serves(tenant, { replica: {} });
  const budgets = [
    { tenant: "acme", user: "alice", reserveTokens: 1000 },
    { tenant: "globex", capTokens: 1000 },
  ];
  expect([serves({ budgets }, "acme"), serves({ budgets }, "globex")]).toEqual([false, true]);
  expect(serves({ lanes: ["acme"] }, "globex")).toBe(false);
});

test("a silent picker costs one timeout, and no caller waits to see if it is back", async () => {
  const double = await startFakePicker(["127.0.0.2:8000"]);
  const { answer } = double;
  double.answer = () => undefined;
  const { clock, ask } = pickerAt(double.url);
  const first = ask();
  await expect.poll(() => double.exchanges.length).toBe(1);
  await clock.advance(1000);
  expect(await first).toBeUndefined();

  // The clock stands still, so a request that waited would never end.
  for (let count = 0; count < 20; count++) expect(await ask()).toBeUndefined();
  await clock.advance(1000);
  for (let count = 0; count < 20; count++) expect(await ask()).toBeUndefined();
  await expect.poll(() => double.exchanges[1]?.body.prompt).toBe("kvfence");
  await clock.advance(1000);

  double.answer = answer;
  await clock.advance(2000);
  await expect.poll(ask).toBeDefined();
  expect(double.exchanges).toHaveLength(4);
});

test("a request that flow control holds back does not put the picker away", async () => {
  const double = await startFakePicker(["127.0.0.2:8000"]);
  const { answer } = double;
  double.answer = (exchange) => (exchange === double.exchanges[0] ? undefined : answer(exchange));
  const { clock, ask } = pickerAt(double.url);
  const held = ask();
  expect(await ask()).toBeDefined();
  await clock.advance(1000);
  expect(await held).toBeUndefined();
  expect(await ask()).toBeDefined();
});

test("over TLS, the picker's certificate is checked", OUTSIDE, async (context) => {
  needProgram(context, "openssl");
  const folder = scratchFolder();
  const [key, cert] = [join(folder, "key.pem"), join(folder, "cert.pem")];
  const request =
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost";
  execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", cert], {
    stdio: "ignore",
  });
  const pair = { private_key: readFileSync(key), cert_chain: readFileSync(cert) };
  const credentials = ServerCredentials.createSsl(null, [pair]);
  const { port } = await startFakePicker(["127.0.0.2:8000"], { credentials });
  const url = `grpcs://localhost:${port}`;
  expect(await pickerAt(url, { pickerCaFile: cert }).ask()).toBeDefined();
  expect(await pickerAt(url).ask()).toBeUndefined();
});

test("doctor says which servers the picker knows, and when it is away", SLOW, async () => {
  const pods = await startPods([{}, {}, {}]);
  const picker = await startFakePicker([pods[0].endpoint]);
  const urls = pods.map(({ url }, index) => ({ url, prefill: index === 2 }));
  const models = modelsAt("vllm", urls, { picker: picker.url });
  const config = configOf({ models, state: scratchFolder() });
  const report = formatReport(await assessDeployment(config));
  expect(report).toContain(`m  picker ${picker.url}: reachable, knows 1 of 2 servers`);
  expect(report).toContain(`did not choose ${pods[1].endpoint}`);
  expect(picker.exchanges.map(({ subset }) => subset[1])).toEqual(Array(2).fill(pods[2].endpoint));
  picker.stop();
  expect(formatReport(await assessDeployment(config))).toContain(`${picker.url}: NOT REACHABLE`);
});
