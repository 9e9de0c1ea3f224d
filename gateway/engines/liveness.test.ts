// A real replica, on a manual clock and a simulated wire, before a double that can be blocked.
import { pino } from "pino";
import { expect, onTestFinished, test } from "vitest";
import { engineModel } from "../../testing/engines/engine-model.ts";
import { configOf } from "../../testing/gateway.ts";
import { ManualClock } from "../../testing/manual-clock.ts";
import { UnreliableStore } from "../../testing/simulation/store.ts";
import { Wire } from "../../testing/simulation/wire.ts";
import { assemble, dismantle } from "../server/deployment.ts";
import { httpEngine } from "./http/engine.ts";

async function setUp() {
  const clock = new ManualClock(Number.POSITIVE_INFINITY);
  const engine = engineModel();
  const server = { engine, wires: new Set(), isReachable: true, requestIn: () => undefined };
  const config = configOf({
    witness: false,
    models: { m: { engine: "vllm", urls: ["http://engine.invalid"] } },
  });
  const deployment = await assemble(config, pino({ enabled: false }), {
    clock,
    engineFor: (entry, name) => httpEngine(entry, name, () => new Wire(server)),
    store: new UnreliableStore(clock, false),
  });
  async function finish(work) {
    let isDone = false;
    const ended = work.then(() => {
      isDone = true;
    });
    await clock.advanceUntil(() => isDone, 60_000);
    await ended;
  }
  await finish(deployment.state.start().then(() => deployment.fleet.start()));
  onTestFinished(() => finish(dismantle(deployment)));

  const [replica] = deployment.fleet.models.get("m").members.replicas;
  const request = {
    pendingBytes: 0,
    isStuck: false,
    onStuck: () => Object.assign(request, { isStuck: true }),
  };
  return { clock, engine, replica, liveness: replica.liveness, request };
}

const blocksEverything = () => true;

test("a prefill that blocks /health for 30 s costs a replica nothing", async () => {
  const { clock, engine, replica, liveness, request } = await setUp();
  const { incarnation } = replica;
  liveness.notePrefill(100, { promptTokens: 1000, cachedTokens: 0 });
  liveness.watch(Object.assign(request, { pendingBytes: 300_000 }));
  engine.intercept = blocksEverything;
  expect(await clock.advanceUntil(() => !replica.isReady || liveness.isLost, 30_000)).toBe(false);
  expect(replica.incarnation).toBe(incarnation);
});

test("a frozen replica is left out in seconds, and is down only after the first-token timeout", async () => {
  const { clock, engine, replica, liveness, request } = await setUp();
  liveness.watch(request);
  engine.intercept = blocksEverything;
  await clock.advance(6000);
  expect([liveness.fault, request.isStuck]).toEqual(["hung", true]);
  await clock.advance(280_000);
  expect(replica.isReady).toBe(true);
  await clock.advance(40_000);
  expect(replica.isReady).toBe(false);
});

test.each([
  ["0", undefined],
  ["1", "hung"],
])("a ping waits in a long queue, while the counters of rank %s move", async (rank, fault) => {
  const { clock, engine, replica, liveness, request } = await setUp();
  const series = `vllm:generation_tokens_total{engine="${rank}",model_name="m"}`;
  engine.rankCount = 2;
  engine.intercept = ({ route }, response) => route === "/health" && response.writeHead(401).end();
  await clock.advanceUntil(() => !replica.isReady, 10_000);
  engine.intercept = () => false;
  await clock.advanceUntil(() => replica.isReady, 10_000);

  engine.intercept = ({ route }, response) => {
    if (route === "/metrics") response.end(`${series} ${clock.nowMs()}\n`);
    return route === "/metrics" || route === "/completions";
  };
  liveness.watch(request);
  await clock.advance(30_000);
  expect(liveness.fault).toBe(fault);
});

test("prompts that keep arriving do not excuse a silence", async () => {
  const { clock, engine, liveness, request } = await setUp();
  engine.intercept = blocksEverything;
  liveness.watch(request);
  await clock.advance(3500);
  liveness.watch({ pendingBytes: 1_000_000, onStuck() {} });
  await clock.advance(2500);
  expect(liveness.fault).toBe("hung");
});

test("an idle replica gets no ping, and nor does one that generates", async () => {
  const { clock, engine, liveness, request } = await setUp();
  let generationCount = 0;
  engine.intercept = ({ route }) => {
    if (route === "/completions") generationCount++;
  };
  await clock.advance(10_000);
  liveness.watch(request);
  for (let second = 0; second < 10; second++) {
    await clock.advance(1000);
    liveness.noteOutput(false);
  }
  expect(generationCount).toBe(0);
});
