// @module-tag slow
// The engines are doubles on real sockets, so that they can be made to fail, hang and crash.
import { expect, test } from "vitest";
import { delta, sse, startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { eventsOf, gatewayForTest, say, user } from "../../../testing/gateway.ts";

const CUE = "the-cue";
const hangs = ({ route }) => route === "/completions";
const fails = ({ route }, response) => route === "/completions" && response.writeHead(500).end();
const works = () => false;

async function fleetOf(count, { changes, urlsOf = (urls) => urls, ...settings } = {}) {
  const engines = await Promise.all(Array.from({ length: count }, () => startFakeEngine()));
  const urls = urlsOf(engines.map(({ url }) => url));
  const gateway = await gatewayForTest({
    models: { m: { engine: "vllm", urls, hangTimeoutMs: 1200, ...settings } },
    ...changes,
  });
  let askedCount = 0;
  const ask = (fields, name = "alice") =>
    gateway.post(name, { messages: say(`${CUE} ${askedCount++}`), ...fields });
  const statusesOf = async (length, name) =>
    new Set(await Promise.all(Array.from({ length }, async () => (await ask({}, name)).status)));
  const isLeftOut = async ({ url }, fault) =>
    (await gateway.metric("replica_left_out", `replica="${url}",fault="${fault}"`)) === 1;
  const reached = () => engines.map((engine) => engine.requestsWith(CUE).length);
  /** The first `victimCount` engines that get the cue take it with `answer`. */
  function scriptFirst(victimCount, answer) {
    const victims = [];
    for (const engine of engines) {
      engine.intercept = (call, response) => {
        const isCued = call.route === "/completions" && JSON.stringify(call.body).includes(CUE);
        if (!isCued || victims.length === victimCount) return false;
        victims.push(engine);
        answer(response, engine);
        return true;
      };
    }
    return victims;
  }
  return { engines, gateway, ask, statusesOf, isLeftOut, reached, scriptFirst };
}

test.each([
  ["hung", hangs],
  ["failing", fails],
])(
  "a %s replica that answers /health is left out, loses no request, and comes back",

  async (fault, intercept) => {
    const { engines, gateway, statusesOf, isLeftOut, reached } = await fleetOf(2);
    engines[0].intercept = intercept;
    expect(await statusesOf(30)).toEqual(new Set([200]));
    await expect.poll(() => isLeftOut(engines[0], fault)).toBe(true);
    const [before] = reached();
    expect(await statusesOf(30)).toEqual(new Set([200]));
    expect(reached()).toEqual([before, 60]);
    expect(await gateway.usage()).toMatchObject([{ requests: 60, estimatedRequests: 0 }]);

    engines[0].intercept = works;
    await expect.poll(() => isLeftOut(engines[0], fault)).toBe(false);
    await statusesOf(30);
    expect(reached()[0]).toBeGreaterThan(before);
    expect(gateway.logs.filter(({ msg }) => msg === "the replica is down")).toEqual([]);
  },
);

test("a tenant's only replica is waited for, though it seems hung and others are free", async () => {
  const urlsOf = ([first, second]) => [{ url: first, pool: "acme" }, second];
  const { engines, gateway, ask, isLeftOut, reached } = await fleetOf(2, { urlsOf });
  let resume;
  const resumed = new Promise((resolve) => {
    resume = resolve;
  });
  engines[0].intercept = () => resumed;
  const first = ask();
  await expect.poll(() => isLeftOut(engines[0], "hung")).toBe(true);
  const second = ask();
  await expect.poll(reached).toEqual([2, 0]);
  resume(false);
  expect([(await first).status, (await second).status]).toEqual([200, 200]);
  expect(reached()).toEqual([2, 0]);
  expect(await gateway.metric("replica_left_out")).toBe(0);
});

test("requests that fail or hang by their own nature leave nothing out", async () => {
  const changes = { limits: { firstTokenTimeoutMs: 2500 } };
  const { engines, gateway, statusesOf } = await fleetOf(2, { changes });
  for (const engine of engines) engine.script(CUE, (response) => response.writeHead(500).end());
  expect(await statusesOf(20)).toEqual(new Set([502]));
  for (const engine of engines) engine.script(CUE, () => {});
  expect(await statusesOf(20)).toEqual(new Set([504]));
  for (const engine of engines) expect(engine.requestsWith('"ping"')).not.toEqual([]);
  expect(gateway.logs.filter(({ fault }) => fault)).toEqual([]);
});

const CUTS = {
  dies: (response) => response.write(sse(delta({ content: "lost" })), () => response.destroy()),
  hangs: (response, engine) => {
    response.write(sse(delta({ content: "lost" })));
    engine.intercept = hangs;
  },
};

test.each(Object.keys(CUTS))(
  "a whole reply is generated afresh and billed once, if its replica %s midway",
  async (cut) => {
    const { gateway, ask, reached, scriptFirst } = await fleetOf(2);
    scriptFirst(1, CUTS[cut]);
    const { choices, usage } = await (await ask()).json();
    expect(choices[0].message.content).toBe("ok");
    expect(reached()).toEqual([1, 1]);
    expect(await gateway.usage()).toMatchObject([
      { requests: 1, promptTokens: usage.prompt_tokens, outputTokens: 1, estimatedRequests: 0 },
    ]);
  },
);

test("a stream that has had output is not generated twice", async () => {
  const { ask, reached, scriptFirst } = await fleetOf(2);
  scriptFirst(1, CUTS.dies);
  expect((await eventsOf(await ask({ stream: true }))).at(-1).error.code).toBe("engine_failed");
  expect(reached().sort()).toEqual([0, 1]);
});

test("a padded request leaves a hung replica, and still shows no counter", async () => {
  const changes = {
    policies: { padded: { padding: { ttftMs: 50 } } },
    keys: [user("alice", { policy: "padded" })],
  };
  const { ask, reached, scriptFirst } = await fleetOf(2, { changes });
  scriptFirst(1, (_response, engine) => {
    engine.intercept = hangs;
  });
  const { choices, usage } = await (await ask()).json();
  expect(choices[0].message.content).toBe("ok");
  expect(usage.prompt_tokens_details?.cached_tokens).toBeUndefined();
  expect(reached()).toEqual([1, 1]);
});

test("a request that crashes engines takes two, however often it is sent", async () => {
  const { gateway, ask, scriptFirst } = await fleetOf(4, { healthIntervalMs: 50 });
  const victims = scriptFirst(4, async (_response, engine) => {
    // A real engine works on a prompt for a while, by when the last one's loss has been noticed.
    await expect.poll(() => gateway.metric("replica_ready")).toBe(5 - victims.length);
    await engine.close();
  });
  const poison = { messages: say(CUE) };
  expect((await ask(poison)).status).toBe(502);
  await expect.poll(() => gateway.metric("replica_ready")).toBe(2);
  expect((await (await ask(poison)).json()).error.message).toContain("Two model servers");
  expect(victims).toHaveLength(2);
  expect((await ask({ messages: say("Hello") })).status).toBe(200);

  // A refusal would tell a neighbour what had been sent.
  scriptFirst(0);
  expect((await ask(poison, "bob")).status).toBe(200);
});
