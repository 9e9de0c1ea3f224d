// The engine is a double, so that it can be made to leak, saturate and change while it runs.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import { FakePlugin } from "../../../../testing/engines/fake-plugin.ts";
import { MISBEHAVING, TEMPLATES } from "../../../../testing/engines/templates.ts";
import {
  configOf,
  freshText,
  gatewayForTest,
  say,
  under,
  user,
} from "../../../../testing/gateway.ts";
import { SLOW } from "../../../../testing/slow.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";
import { formatReport } from "../../../commands/doctor/report.ts";

const SUPPORT = freshText(300);
const TOOLS = [{ type: "function", function: { name: "mine" } }];
const NO_TOKENIZING = /no route that tokenizes/;
const CONFIG = {
  publicPrompts: { support: { text: SUPPORT } },
  policies: { open: { scope: "shared" } },
  keys: [user("alice"), user("bob"), user("anyone", { policy: "open" })],
};

async function setUp(behaviour = {}, settings = {}, kind = "vllm") {
  const engine = await startFakeEngine(behaviour);
  const gateway = await gatewayForTest({
    ...CONFIG,
    // Timing probes are often unclear on a busy machine, and are tried again at this pace.
    models: modelsAt(kind, [engine.url], { healthIntervalMs: 50, ...settings }),
  });
  /** How a request on the public prompt fares: its use of that prompt, or its error code. */
  async function outcome(name = "alice", fields = {}) {
    const response = await gateway.post(name, { messages: under(SUPPORT, "hi"), ...fields });
    return (await response.json()).error?.code ?? response.headers.get("kvfence-public");
  }
  return { engine, gateway, outcome };
}

test.each(["vllm", "sglang", "openai", "llamacpp"])(
  "on %s a neighbour hits the public prompt only",
  async (kind) => {
    const { gateway } = await setUp({ counters: "nonZero" }, {}, kind);
    const messages = under(`${SUPPORT}\n${freshText(300)}`, "hi");
    expect((await gateway.chat("alice", messages)).cached).toBeGreaterThan(300);
    expect((await gateway.chat("bob", messages)).cached).toBeLessThan(350);
    expect((await gateway.chat("alice", messages)).cached).toBeGreaterThan(650);
  },
);

test("a replica that ignores salts serves plain scope shared only", async () => {
  const { gateway, outcome } = await setUp({ honoursSalt: false });
  expect([
    await outcome("alice"),
    await outcome("anyone"),
    await outcome("anyone", { cache_salt: "s" }),
  ]).toEqual(["isolation_failed", "copy", "isolation_failed"]);
  expect(await gateway.statusOf("/healthz")).toBe(200);
});

test("with verify: false the same replica leaks", async () => {
  const { gateway } = await setUp({ honoursSalt: false }, { verify: false });
  const messages = say(freshText(300));
  await gateway.chat("alice", messages);
  expect((await gateway.chat("bob", messages)).cached).toBeGreaterThan(300);
});

test.each([
  [true, "shared"],
  [false, "isolation_failed"],
])(
  "with no counters, timing decides: salt honoured %s gives %s",
  SLOW,
  async (honoursSalt, expected) => {
    const { outcome } = await setUp({
      honoursSalt,
      counters: "never",
      msPerUncachedCharacter: 0.05,
    });
    await expect.poll(outcome, { timeout: 100_000 }).toBe(expected);
  },
);

test(
  "an engine with no cache is admitted only when the operator says that it has none",
  SLOW,
  async () => {
    const behaviour = { hasCache: false, msPerUncachedCharacter: 0.002 };
    expect(await (await setUp(behaviour)).outcome()).toBe("isolation_unproven");
    await expect.poll((await setUp(behaviour, { cache: "none" })).outcome).toBe("copy");
    expect(await (await setUp({ honoursSalt: false }, { cache: "none" })).outcome()).toBe(
      "isolation_failed",
    );
  },
);

test("an engine that cannot render gets the domain's salt, or on llama.cpp nothing", async () => {
  expect(await (await setUp({ canRender: false })).outcome()).toBe("copy");
  expect(await (await setUp({ canRender: false }, {}, "llamacpp")).outcome()).toBe(
    "isolation_unproven",
  );
});

test("a leaking engine restarted behind the same URL gets no request at all", async () => {
  const { engine, outcome } = await setUp({}, { healthIntervalMs: 60_000 });
  expect(await outcome()).toBe("shared");
  await engine.close();
  await sleep(500);
  const swapped = await startFakeEngine({ honoursSalt: false }, engine.port);
  expect(await outcome()).toBe("model_unavailable");
  expect(swapped.requestsWith(SUPPORT)).toEqual([]);
});

test("one swapped in with no interruption is caught by the next probe", async () => {
  const { engine, outcome } = await setUp({}, { probeIntervalMs: 200 });
  engine.honoursSalt = false;
  await expect.poll(outcome).toBe("isolation_failed");
});

test("a replica that turns out to leak what it already holds serves nobody", async () => {
  const { engine, outcome } = await setUp({}, { probeIntervalMs: 200 });
  expect([await outcome("alice"), await outcome("anyone")]).toEqual(["shared", "shared"]);
  engine.honoursSalt = false;
  await expect.poll(() => outcome("anyone")).toBe("isolation_failed");
});

test.each(["/health", "/version"])(
  "one bad answer from %s costs a replica nothing",
  async (path) => {
    const { engine, gateway, outcome } = await setUp();
    let askedCount = 0;
    engine.intercept = ({ route }, response) =>
      route === path && askedCount++ === 0 && response.writeHead(503).end();
    while (askedCount < 4) expect(await outcome()).toBe("shared");
    expect(gateway.logs.filter(({ msg }) => msg.includes("replica is"))).toHaveLength(1);
  },
);

test("a changed template is noticed by the health check, long before the next probe", async () => {
  const { engine, outcome } = await setUp({}, { probeIntervalMs: 600_000 });
  expect(await outcome("alice", { tools: TOOLS })).toBe("shared");
  engine.template = TEMPLATES.toolsFirst;
  await expect
    .poll(async () => [await outcome("alice", { tools: TOOLS }), await outcome()])
    .toEqual(["copy", "shared"]);
});

/** Callers' requests are served, while probes and health checks wait for ever. */
const saturated = ({ route, body }) =>
  !["/render", "/tokenize", "/version"].includes(route) &&
  !JSON.stringify(body ?? "").includes(SUPPORT);

test("a new date's openings do not wait for probes that hang", async () => {
  const settings = { probeIntervalMs: 600_000, probeTimeoutMs: 600_000 };
  const { engine, gateway, outcome } = await setUp({}, settings);
  expect(await outcome()).toBe("shared");
  engine.intercept = (call) => call.route === "/completions" && saturated(call);
  engine.template = `Today is Friday.\n${TEMPLATES.plain}`;
  await expect.poll(() => gateway.logs.some(({ msg }) => msg.includes("its date"))).toBe(true);
  await expect.poll(outcome).toBe("shared");
});

test("no marker is used until the template has been learnt", async () => {
  const intercept = ({ route }, response) => route === "/render" && response.writeHead(503).end();
  const { engine, outcome } = await setUp({ intercept });
  expect(await outcome()).toBe("copy");
  engine.intercept = () => false;
  await expect.poll(outcome).toBe("shared");
});

test("a request that llama.cpp is rendering when it goes down may be retried", SLOW, async () => {
  const { engine, gateway } = await setUp({ template: MISBEHAVING.oneWord }, {}, "llamacpp");
  const ask = async () => (await gateway.post("alice", { messages: say("URGENT hello") })).status;
  expect(await ask()).toBe(200);
  let isDown = false;
  engine.intercept = async ({ route, body }, response) => {
    if (route === "/health") return isDown && response.writeHead(401).end();
    if (!JSON.stringify(body ?? "").includes("URGENT")) return false;
    isDown = true;
    while (!gateway.logs.some(({ msg }) => msg === "the replica is down")) await sleep(20);
    return false;
  };
  expect(await ask()).toBe(503);
});

test("once the plugin has recovered, tools wait for no probe of the marker", SLOW, async () => {
  const intercept = ({ route }, response) => route === "/reserves" && response.writeHead(503).end();
  const { engine, gateway, outcome } = await setUp({ plugin: new FakePlugin(), intercept });
  await expect.poll(outcome).toBe("shared");
  engine.intercept = () => false;
  await expect.poll(() => gateway.logs.some(({ msg }) => msg.includes("plugin fences"))).toBe(true);
  expect(await outcome("alice", { tools: TOOLS })).toBe("shared");
  expect(gateway.logs.filter(({ mechanism }) => mechanism === "publicTools")).toEqual([]);
});

test("saturation does not eject a verified replica, until its proof is too old", SLOW, async () => {
  const settings = { probeIntervalMs: 100, probeTimeoutMs: 1000, verdictTtlMs: 8000 };
  const { engine, gateway, outcome } = await setUp({}, settings);
  const outcomes = new Set([await outcome()]);
  engine.intercept = saturated;
  while (!gateway.logs.some((line) => line.outcome === "failed")) outcomes.add(await outcome());
  expect([...outcomes, await outcome()]).toEqual(["shared", "shared"]);
  await expect.poll(outcome).toBe("isolation_unproven");
  engine.intercept = () => false;
  await expect.poll(outcome).toBe("shared");
});

test("saturation admits no new replica, and clears no leaking one", SLOW, async () => {
  const stallsProbes = (call) => call.route === "/completions" && saturated(call);
  const settings = { probeIntervalMs: 100, probeTimeoutMs: 500 };
  expect(await (await setUp({ intercept: stallsProbes }, settings)).outcome()).toBe(
    "isolation_unproven",
  );

  const { engine, gateway, outcome } = await setUp({ honoursSalt: false }, settings);
  engine.intercept = stallsProbes;
  await expect
    .poll(() => gateway.logs.filter((line) => line.outcome === "failed").length)
    .toBeGreaterThan(2);
  expect(await outcome()).toBe("isolation_failed");
});

test("public prompts are warmed again on the schedule, with no caller's help", async () => {
  const { engine } = await setUp({}, { warmIntervalMs: 100 });
  await expect.poll(() => engine.requestsWith(SUPPORT).length).toBeGreaterThan(3);
});

test.each([
  [{}, {}, true, undefined],
  [{ template: TEMPLATES.toolsFirst }, {}, true, /Register the tools/],
  [{ honoursSalt: false }, { verify: false }, false, /Upgrade vLLM/],
  [{ canRender: false }, {}, false, [NO_TOKENIZING, /publicMode: copy/]],
  [{ template: TEMPLATES.noSystem }, {}, true, undefined],
  [{ rendersWhole: false }, {}, true, /--enable-scale-out/],
  [{ template: TEMPLATES.effortFirst }, {}, true, /under efforts:/],
  [{ canRender: false }, { publicMode: "copy" }, true, NO_TOKENIZING],
  [{ intercept: (_, response) => response.writeHead(401).end() }, {}, false, /check apiKey/],
])(
  "doctor, case %#, says whether the config can be kept, and the fix",
  async (behaviour, settings, ok, advice) => {
    const engine = await startFakeEngine(behaviour);
    const report = await assessDeployment(
      configOf({ ...CONFIG, models: modelsAt("vllm", [engine.url], settings) }),
    );
    const { findings } = report.models[0].replicas[0];
    expect(report.ok).toBe(ok);
    expect(findings.map(({ problem, fix }) => `${problem} ${fix}`)).toEqual(
      [advice ?? []].flat().map((pattern) => expect.stringMatching(pattern)),
    );
  },
);

test("doctor says how much of each prompt is shared", async () => {
  const engine = await startFakeEngine({ template: TEMPLATES.effortFirst });
  const publicPrompts = { support: { text: SUPPORT, tools: TOOLS, efforts: ["low"] } };
  const report = await assessDeployment(
    configOf({ publicPrompts, models: modelsAt("vllm", [engine.url]) }),
  );
  const { shares } = report.models[0].replicas[0];
  expect(shares.map(({ toolCount, effort }) => [toolCount, effort])).toEqual([
    [0, undefined],
    [0, "low"],
    [1, undefined],
    [1, "low"],
  ]);
  for (const { sharedTokens, promptTokens } of shares) {
    expect(sharedTokens / promptTokens).toBeGreaterThan(0.8);
  }
  expect(formatReport(report)).toMatch(/support with 1 tool at effort low: \d+ of \d+ tokens/);
});

test("doctor assesses the embedded worker too", SLOW, async () => {
  const models = { m: { engine: "embedded", source: "tiny", cacheTokens: 64 } };
  const {
    ok,
    models: [
      {
        replicas: [{ promises }],
      },
    ],
  } = await assessDeployment(configOf({ ...CONFIG, models }));
  expect([ok, promises.P1.holds, promises.P2.holds, promises.P3.holds]).toEqual([
    false,
    true,
    false,
    true,
  ]);
});
