// The engine is a double whose render route and generation use different templates, as vLLM's did
// for gpt-oss up to 0.15.

import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import { TEMPLATES } from "../../../../testing/engines/templates.ts";
import { configOf, freshText, gatewayForTest, under } from "../../../../testing/gateway.ts";
import { SLOW } from "../../../../testing/slow.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";

const SUPPORT = freshText(300);

async function setUp(generationTemplate, settings, kind = "vllm") {
  const engine = await startFakeEngine({ generationTemplate });
  const config = {
    publicPrompts: { support: { text: SUPPORT } },
    models: modelsAt(kind, [engine.url], settings),
  };
  const gateway = await gatewayForTest(config);
  const ask = (name, fields, text = "Hello") => gateway.chat(name, under(SUPPORT, text), fields);
  const sharing = async () => (await ask("bob")).headers.get("kvfence-public");
  return { engine, gateway, config, ask, sharing };
}

async function toolHits({ ask }) {
  const tools = [{ type: "function", function: { name: "a", description: freshText(1000) } }];
  const hits = [];
  for (const name of ["alice", "zoe", "alice"])
    hits.push((await ask(name, { tools })).cached > 1000);
  return hits;
}

test("private tools that generation writes first take the domain's salt, though the lengths agree", async () => {
  const probed = await setUp(TEMPLATES.toolsFirst);
  expect(await toolHits(probed)).toEqual([false, false, true]);
  expect(await probed.sharing()).toBe("copy");
  const { ok, models } = await assessDeployment(configOf(probed.config));
  expect([ok, models[0].replicas[0].promises.P2.how]).toEqual([
    false,
    expect.stringContaining("render route and generation"),
  ]);

  expect(await toolHits(await setUp(TEMPLATES.toolsFirst, { verify: false }))).toEqual([
    false,
    true,
    true,
  ]);
});

test("a render route that agrees keeps its markers", async () => {
  const sound = await setUp(undefined);
  expect(await toolHits(sound)).toEqual([false, false, true]);
  expect(await sound.sharing()).toBe("shared");
});

test("a warm-up of another length stops markers before any caller comes", async () => {
  expect(await (await setUp(`Today. ${TEMPLATES.plain}`)).sharing()).toBe("copy");
});

test.each(["vllm", "llamacpp"])(
  "on %s, one request of another length stops markers until the replica is reopened",
  async (kind) => {
    const urgentFirst = `{% if 'URGENT' in messages[-1].content %}{{ messages[-1].content }}{% endif %}`;
    const { engine, gateway, ask, sharing } = await setUp(urgentFirst + TEMPLATES.plain, {}, kind);
    expect(await sharing()).toBe("shared");

    const secret = `URGENT ${freshText(500)}`;
    await ask("alice", {}, secret);
    expect((await ask("zoe", {}, secret)).cached).toBe(0);
    expect(await sharing()).toBe("copy");

    expect((await gateway.admin("reopen", { replica: engine.url })).status).toBe(200);
    await expect.poll(() => sharing().catch(() => {})).toBe("shared");
  },
);

test(
  "a date that changes between rendering and generation costs nothing for long",
  SLOW,
  async () => {
    const { engine, sharing } = await setUp(undefined);
    const dated = `10 May. ${TEMPLATES.plain}`;
    engine.generationTemplate = dated;
    expect([await sharing(), await sharing()]).toEqual(["shared", "copy"]);
    engine.template = dated;
    await expect.poll(sharing).toBe("shared");
  },
);

test("a probe whose own request was too busy to be proved vouches for nothing", async () => {
  // A health check renders the same tool, and three that failed would take the replica down.
  const busy = await setUp(TEMPLATES.toolsFirst, { healthIntervalMs: 600_000 });
  busy.engine.intercept = ({ route, body }, response) =>
    route === "/render" &&
    body.tools?.[0].function.name === "note" &&
    response.writeHead(503).end();
  expect(await toolHits(busy)).toEqual([false, false, true]);
});

test("a request that was rendered before its engine was replaced is not sent on that proof", async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url], { verify: false }),
    publicPrompts: { p: { text: "Public." } },
  });
  const isShared = async () => {
    const response = await gateway.post("bob", { messages: under("Public.", "Hello") });
    await response.text();
    return engine.requestsWith("Hello").at(-1)?.body.messages[0].content.includes("[ref ");
  };
  await expect.poll(isShared).toBe(true);

  let renderCount = 0;
  engine.intercept = async ({ route, body }) => {
    if (route !== "/render" || !JSON.stringify(body).includes("CUE") || ++renderCount > 1) return;
    engine.version = "0.36.0";
    await expect.poll(() => gateway.logs.some(({ version }) => version === "0.36.0")).toBe(true);
    engine.requests.length = 0;
    await expect.poll(isShared).toBe(true);
  };
  await (await gateway.post("alice", { messages: under("Public.", "CUE") })).text();

  const marked = engine
    .requestsWith("CUE")
    .filter(({ body }) => /\[ref /.test(JSON.stringify(body)));
  expect(marked).toHaveLength(renderCount - 1);
});
