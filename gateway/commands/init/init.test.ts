// The engines are doubles, for listings and faults that no one real engine has.

import { existsSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../../proto/config/load.ts";
import { runCli } from "../../../testing/cli.ts";
import { startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { FakePlugin } from "../../../testing/engines/fake-plugin.ts";
import { say, under } from "../../../testing/gateway.ts";
import { freePort, serveHttp } from "../../../testing/http-server.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SLOW } from "../../../testing/slow.ts";
import { startGateway } from "../../server/gateway.ts";
import { configText } from "./config-text.ts";
import { writeAllOrNone } from "./new-files.ts";
import { surveyEngine } from "./survey.ts";

const ENGINE_KEY = `the-engine's-\${KEY}`;
const VARIABLE = `\${HOME}`;
const COUNTED = { usage: { prompt_tokens_details: { cached_tokens: 0 } } };

const init = (url, out, ...flags) => runCli(["init", "--url", url, "--out", out, ...flags]);
const listOf = (owned_by, ...models) => ({
  data: models.map((model) => ({
    owned_by,
    ...(typeof model === "string" ? { id: model } : model),
  })),
});

/** Each route has a body, a status, or a function of the request's body that gives either. */
async function serverWith(routes) {
  const { url } = await serveHttp(async (request, response) => {
    const route = routes[request.url.split("?")[0]] ?? 404;
    const sent = Buffer.concat(await request.toArray()).toString();
    const reply = typeof route === "function" ? route(JSON.parse(sent)) : route;
    if (typeof reply === "number") return response.writeHead(reply).end();
    response.end(typeof reply === "string" ? reply : JSON.stringify(reply));
  });
  return url;
}

/** One that passes the probe, and wants its key for all but the list of its models. */
function vllmWith(settings) {
  function intercept({ route, headers, body }, response) {
    if (route === "/models") return response.end(JSON.stringify(listOf("vllm", "org/m")));
    if (headers.authorization !== `Bearer ${ENGINE_KEY}`) return response.writeHead(401).end();
    return body?.messages?.[0].content === "a" && !body.stream && route === "/completions"
      ? response.end(JSON.stringify(COUNTED))
      : false;
  }
  return startFakeEngine({ intercept, ...settings });
}

test("what it writes serves the first request, and no secret is printed", SLOW, async () => {
  const engine = await vllmWith({ plugin: new FakePlugin() });
  const out = join(scratchFolder(), "new folder");
  const { status, stdout } = await init(`${engine.url}/v1/`, out, "--key", ENGINE_KEY);
  expect(status).toBe(0);
  expect(stdout).toContain(`Found vLLM 0.35.0 at ${engine.url}.`);
  expect(stdout).toContain("Every replica keeps what the config promises.");
  expect(stdout).toContain(`kvfence audit --config '${out}/kvfence.yaml' --before-after`);
  expect(stdout).not.toMatch(/kvf_|the-engine/);

  const files = ["audit-keys.txt", "client-key.txt", "keys.yaml", "kvfence.yaml"];
  expect(readdirSync(out)).toEqual(files);
  for (const file of files) expect(statSync(join(out, file)).mode & 0o777).toBe(0o600);
  const read = (file) => readFileSync(join(out, file), "utf8");
  expect(read("keys.yaml")).not.toContain("kvf_");

  const config = loadConfig(join(out, "kvfence.yaml"), {});
  expect(config.models["org/m"]).toMatchObject({ plugin: "required", apiKey: ENGINE_KEY });
  const listen = { host: "127.0.0.1", port: 0 };
  const log = pino({ level: "silent" });
  const gateway = await startGateway({ ...config, listen, admin: undefined }, log);
  onTestFinished(() => gateway.close());
  await gateway.started;
  const hitOf = async (key) => {
    const response = await fetch(`${gateway.url}/v1/chat/completions`, {
      method: "POST",
      headers: { authorization: `Bearer ${key}` },
      body: JSON.stringify({ model: "org/m", messages: say("secret ".repeat(50)), top_k: 20 }),
    });
    return (await response.json()).usage.prompt_tokens_details.cached_tokens > 0;
  };
  const [victim, probe] = read("audit-keys.txt").match(/kvf_\S+/g);
  const hits = [];
  for (const key of [victim, victim, probe, read("client-key.txt").trim()])
    hits.push(await hitOf(key));
  expect(hits).toEqual([false, true, false, false]);

  const added = await runCli(["keys", "new", "--config", join(out, "kvfence.yaml")]);
  expect(added).toMatchObject({ status: 0, stderr: "" });
  expect(loadConfig(join(out, "kvfence.yaml")).keys).toHaveLength(4);
});

test("a log's prompts are drafted, and none is made public or printed", SLOW, async () => {
  const engine = await vllmWith({ honoursSalt: false });
  const row = (tenant, user, system) =>
    JSON.stringify({ team: tenant, user, model: "x", messages: under(system, `I am ${user}.`) });
  const hostile = "it's $(id)\npublicPrompts: {}";
  const rows = [
    ...["ann", "bob"].map((user) =>
      row("acme", user, `You help with orders, and are brief.\nUser: ${user}`),
    ),
    row("globex", "cy", "You help with orders, and are brief.\nUser: cy"),
    ...["di", "ed"].map((user) => row(hostile, user, "Our merger closes on 2027-03-01, so hush.")),
    ...Array(5).fill(row("acme", "ann", "One caller's diary, however often it is sent.")),
  ];
  const out = scratchFolder({ "log.jsonl": rows.join("\n") });
  const flags = ["--key", ENGINE_KEY, "--requests", join(out, "log.jsonl"), "--json"];
  const { status, stdout } = await init(engine.url, out, ...flags, "--columns", "tenant=team");

  const { ok, next, suggested } = JSON.parse(stdout);
  // This engine leaks.
  expect([status, ok, next]).toEqual([1, false, [`kvfence doctor --config ${out}/kvfence.yaml`]]);
  expect(suggested.tenants.map(({ name }) => name)).toEqual(["acme", hostile, "globex"]);
  expect(suggested.prompts).toMatchObject([
    { requestCount: 3, doubts: [] },
    { entry: { tenants: [hostile] }, doubts: ["prompts/prompt-2.txt:1 may hold a private date."] },
  ]);
  expect(suggested.prompts[0].entry).toEqual({ file: "prompts/prompt-1.txt" });
  expect(stdout).not.toMatch(/orders|merger|2027-03|diary/);
  expect(statSync(join(out, "prompts/prompt-2.txt")).mode & 0o777).toBe(0o600);
  expect(loadConfig(join(out, "kvfence.yaml")).publicPrompts).toEqual([]);
  expect(engine.requestsWith("orders")).toEqual([]);

  const text = readFileSync(join(out, "kvfence.yaml"), "utf8");
  const chosen = text.replace(/^# publicPrompts:.*/ms, (block) => block.replace(/^# /gm, ""));
  const path = join(out, "chosen.yaml");
  expect(
    writeAllOrNone(new Map([[path, chosen]]), () => loadConfig(path)).publicPrompts,
  ).toMatchObject([{ text: "You help with orders, and are brief." }, { tenants: [hostile] }]);
});

test("names keep their spelling, and aliases and adapters go with their model", async () => {
  const names = ["1.5", "true", "a: b #c", VARIABLE];
  const url = await serverWith({
    "/v1/models": listOf(
      "vllm",
      ...names.flatMap((id) => [id, `${id}'`, "*"].map((name) => ({ id: name, root: id }))),
      { id: "[sql]", root: "/sql", parent: VARIABLE },
    ),
    "/v1/chat/completions": COUNTED,
  });
  const listen = { host: "::1", port: 1 };
  const admin = { listen: { ...listen, port: 2 }, key: "k".repeat(16) };
  const text = configText({
    survey: await surveyEngine({ url }),
    listen,
    admin,
    suggestedPrompts: {},
  });
  const folder = scratchFolder({ "kvfence.yaml": text, "keys.yaml": "[]" });
  const { models, adapters } = loadConfig(join(folder, "kvfence.yaml"));
  expect(Object.entries(models).map(([name, { aliases }]) => [name, ...aliases])).toEqual(
    names.map((name) => [name, `${name}'`]),
  );
  expect(adapters).toMatchObject({ "[sql]": { base: VARIABLE } });
});

const CACHE_OFF = 'vllm:cache_config_info{block_size="16",enable_prefix_caching="False"} 1';
const POOLING = { "/v1/embeddings": {}, "/v1/rerank": {} };

test.each([
  [
    "vllm",
    { "/v1/chat/completions": ({ tools }) => (tools ? 400 : {}) },
    ["vllm", "generate", true, "--enable-prompt-tokens-details", "--enable-auto-tool-choice"],
  ],
  [
    "vllm-frontend-rs",
    { "/v1/chat/completions": {}, "/metrics": CACHE_OFF },
    ["vllm", "generate", false, "--enable-prefix-caching"],
  ],
  ["vllm", { "/v1/completions": {} }, ["vllm", "generate", true, "--chat-template"]],
  ["vllm", { ...POOLING, "/metrics": CACHE_OFF }, ["vllm", "embeddings", false]],
  [
    "sglang",
    {
      "/v1/chat/completions": {},
      "/server_info": { disable_radix_cache: false, enable_cache_report: false },
    },
    ["sglang", "generate", true, "--enable-cache-report", "--tool-call-parser"],
  ],
  ["llamacpp", POOLING, ["llamacpp", "rerank", false]],
  ["library", { "/v1/chat/completions": {} }, ["openai", "generate", true]],
])(
  "it finds the engine, its task, its cache and its missing flags: %s %#",
  async (owner, routes, expected) => {
    const url = await serverWith({ "/v1/models": listOf(owner, "m"), ...routes });
    const { engine, models, hasCache, missingFlags, hasPlugin } = await surveyEngine({ url });
    const flags = missingFlags.map(({ flag }) => flag.split(" ")[0]);
    expect([engine, models[0].task, hasCache, ...flags]).toEqual(expected);
    expect(hasPlugin).toBe(false);
  },
);

const ONE = { "/v1/models": listOf("vllm", "m") };

test.each([
  [undefined, [], 1, "ECONNREFUSED"],
  [{ "/v1/models": 503 }, [], 1, "still loading"],
  [{ ...ONE, "/v1/chat/completions": 503 }, [], 1, "still loading"],
  [{ "/v1/models": listOf("vllm") }, [], 1, "lists no model"],
  [ONE, [], 1, "refused a chat"],
  [{ "/v1/models": 401 }, [], 2, "needs its API key"],
  [{ ...ONE, "/v1/chat/completions": 401 }, ["--key", "wrong"], 2, "refused that API key"],
  [ONE, ["--key", "two words"], 2, "--key: expected"],
  [ONE, ["--url", "localhost:8000"], 2, "--url: expected"],
  [{}, [], 2, "not a list of models"],
  [{ "/v1/models": "<html>" }, [], 2, "not a list of models"],
  [{ "/v1/models": listOf("x", ..."abcde") }, [], 2, '"e". Choose among them with --model'],
  [ONE, ["--model", "n"], 2, 'has no n. It serves "m"'],
  [{ ...ONE, "/v1/completions": {} }, ["--requests", "no-such-log"], 2, "no-such-log"],
  [{ "/v1/models": listOf("x", "m".repeat(300)), "/v1/completions": {} }, [], 2, "models"],
])("a failure says what to do, and leaves no file: %#", async (routes, flags, status, message) => {
  const url = routes ? await serverWith(routes) : `http://127.0.0.1:${await freePort()}`;
  const out = scratchFolder();
  const result = await init(url, out, ...flags);
  expect(result).toEqual({ status, stdout: "", stderr: expect.stringContaining(message) });
  expect(readdirSync(out)).toEqual([]);
});

test("it overwrites nothing, and writes through no link", async () => {
  const url = await serverWith({ ...ONE, "/v1/completions": {} });
  const out = scratchFolder({ "keys.yaml": "mine" });
  const refusal = { status: 2, stderr: expect.stringContaining("exists already") };
  expect(await init(url, out)).toMatchObject(refusal);
  expect(readdirSync(out)).toEqual(["keys.yaml"]);
  expect(readFileSync(join(out, "keys.yaml"), "utf8")).toBe("mine");

  const linked = scratchFolder();
  symlinkSync(join(out, "elsewhere"), join(linked, "kvfence.yaml"));
  expect(await init(url, linked)).toMatchObject(refusal);
  expect(existsSync(join(out, "elsewhere"))).toBe(false);
});
