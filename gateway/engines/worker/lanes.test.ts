import { expect, onTestFinished, test } from "vitest";
import { workerSettingsSchema } from "../../../proto/worker/settings.ts";
import { runCli } from "../../../testing/cli.ts";
import { configOf, freshText, gatewayForTest, say, under, user } from "../../../testing/gateway.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { writeConfig } from "../../../testing/served-gateway.ts";
import { SLOW } from "../../../testing/slow.ts";
import { startWorker } from "../../../workers/server.ts";
import { OverrunLog } from "./lanes.ts";

const TOKEN = "the-worker-token-for-tests";
const SMALL = { source: "tiny", threads: 1, contextTokens: 512 };
const KEYS = [user("alice"), user("zoe", { tenant: "globex" }), user("ian", { tenant: "initech" })];

const embedded = (changes) => ({ m: { engine: "embedded", ...SMALL, ...changes } });

async function standAlone(changes) {
  const settings = workerSettingsSchema.parse({ ...SMALL, ...changes });
  const worker = await startWorker({
    settings,
    token: TOKEN,
    listen: { host: "127.0.0.1", port: 0 },
  });
  onTestFinished(() => worker.close(0));
  return { engine: "worker", urls: [`grpc://127.0.0.1:${worker.address.port}`], token: TOKEN };
}

test(
  "lanes change no reply, for listed tenants and for those in the common lane",
  SLOW,
  async () => {
    const system = freshText(100);
    const start = (changes) =>
      gatewayForTest({
        keys: KEYS,
        models: embedded(changes),
        publicPrompts: { p: { text: system } },
      });
    const [plain, laned] = [await start({}), await start({ lanes: ["acme", "globex"] })];
    const schema = { type: "object", properties: { a: { type: "boolean" } }, required: ["a"] };
    const format = { type: "json_schema", json_schema: { name: "s", schema } };

    for (const name of ["alice", "zoe", "ian"]) {
      const messages = under(system, freshText(60));
      for (const fields of [{ max_tokens: 30 }, { max_tokens: 30, response_format: format }]) {
        const { text, cached } = await plain.chat(name, messages, fields);
        expect(cached).toBeGreaterThan(90);
        expect(await laned.chat(name, messages, fields)).toMatchObject({ text, cached });
      }
    }
    expect(await laned.metric("lane_overruns_total", 'lane="acme"')).toBeGreaterThanOrEqual(0);
    expect(await plain.metric("lane_overruns_total")).toBeUndefined();
  },
);

test("how much a tenant can cache depends on its neighbours only without lanes", SLOW, async () => {
  const keptBeside = async (lanes, neighbours) => {
    const gateway = await gatewayForTest({
      keys: KEYS,
      models: embedded({ lanes, cacheTokens: 768 }),
    });
    for (const name of neighbours) await gateway.chat(name, say(freshText(450)));
    const messages = say(freshText(450));
    await gateway.chat("alice", messages);
    return (await gateway.chat("alice", messages)).cached;
  };
  const alone = await keptBeside(["acme"], []);
  expect(alone).toBeGreaterThan(0);
  expect(await keptBeside(["acme"], ["zoe", "ian"])).toBe(alone);
  expect(await keptBeside([], ["zoe", "ian"])).toBeLessThan(await keptBeside([], []));
});

test("a tenant keeps its own room when the list of lanes is reordered", SLOW, async () => {
  const worker = await standAlone({ lanes: 2, cacheTokens: 512 });
  const start = (lanes) => gatewayForTest({ models: { m: { ...worker, lanes } } });
  const before = await start(["acme", "globex"]);
  for (const name of ["alice", "bob"]) await before.chat(name, say(freshText(450)));

  const after = await start(["globex", "acme"]);
  const messages = say(freshText(200));
  await after.chat("zoe", messages);
  expect((await after.chat("zoe", messages)).cached).toBe(208);
});

test.each([
  [{ lanes: 1 }, "Start it with --lanes 2."],
  [{ lanes: 2, eviction: "pooled" }, "Start it with --eviction fenced."],
])("a worker started with %j gets no traffic, and doctor says why", SLOW, async (settings, fix) => {
  const models = { m: { ...(await standAlone(settings)), lanes: ["acme", "globex"] } };
  const { stdout, status } = await runCli([
    "doctor",
    "--config",
    writeConfig(scratchFolder(), { models }),
  ]);
  expect(stdout).toContain(fix);
  expect(status).toBe(1);

  const gateway = await gatewayForTest({ models });
  expect((await gateway.post("alice", { messages: say("Hello"), max_tokens: 1 })).status).toBe(503);
});

test("doctor says for whom lanes hold, and what share of the time each gets", SLOW, async () => {
  const worker = await standAlone({ lanes: 1, laneSlotMs: 2000 });
  const config = writeConfig(scratchFolder(), { models: { m: { ...worker, lanes: ["acme"] } } });
  const { stdout, status } = await runCli(["doctor", "--config", config]);
  expect(stdout).toMatch(/P7.*for acme.*2000 ms in every 4000 ms/);
  expect(status).toBe(0);
});

test.each([
  [{ lanes: ["acme", "acme"] }, "listed twice"],
  [{ lanes: ["acne"] }, "no key has this tenant"],
  [{ lanes: ["acme"], eviction: "pooled" }, "share their cache room"],
  [{ lanes: 2 }, "a list of tenants"],
  [{ laneSlotMs: 50 }, "no slots unless"],
])("the config %j is refused", (changes, message) => {
  expect(() => configOf({ models: embedded(changes) })).toThrow(message);
});

test("new overruns are logged at most once a minute, across a worker's restart", () => {
  const logged = [];
  const log = new OverrunLog({ warn: (fields) => logged.push(fields.count) });
  const totalsAt = [
    [0, 0],
    [1000, 3],
    [2000, 5],
    [62_000, 9],
    [130_000, 9],
    [140_000, 2],
  ];
  for (const [nowMs, total] of totalsAt) log.note(new Map([["acme", total]]), nowMs);
  expect(logged).toEqual([3, 6, 2]);
});
