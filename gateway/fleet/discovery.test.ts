// The engines are doubles on 127.0.0.x, all on one port, as the pods of a headless service are.
import { expect, test } from "vitest";
import { startDnsServer } from "../../testing/dns-server.ts";
import { modelsAt } from "../../testing/engines/fake-engine.ts";
import { startPacedEngine } from "../../testing/engines/paced-engine.ts";
import { gatewayForTest } from "../../testing/gateway.ts";
import { countsOf, streamLoad, streamOutcome, times } from "../../testing/load.ts";
import { missing } from "../../testing/prerequisites.ts";
import { SLOW } from "../../testing/slow.ts";

const IPS = times(8, (index) => `127.0.0.${index + 2}`);

async function setUp(context, count) {
  const first = await startPacedEngine(0, IPS[0]).catch(() =>
    missing(context, `${IPS[0]} is not a loopback address here`),
  );
  const others = await Promise.all(
    IPS.slice(1, count).map((ip) => startPacedEngine(first.port, ip)),
  );
  const dns = await startDnsServer(IPS.slice(0, 2));
  const urls = [{ url: `http://engines.test:${first.port}`, dns: true }];
  const gateway = await gatewayForTest({
    dns: { servers: [dns.address], intervalMs: 50 },
    models: modelsAt("vllm", urls, { healthIntervalMs: 500 }),
  });
  async function scaleTo(size) {
    dns.ips = IPS.slice(0, size);
    await expect.poll(() => gateway.metric("replicas")).toBe(size);
  }
  return { engines: [first, ...others], dns, gateway, scaleTo };
}

const servedBy = (engine) => engine.requestsWith("<slow>").length;

test(
  "under load, replicas scale 2, 8, 0, 2, and those that leave finish their streams",
  SLOW,
  async (context) => {
    const { engines, gateway, scaleTo } = await setUp(context, 8);
    const load = streamLoad(gateway, "alice");
    const servingCount = () => engines.filter(servedBy).length;
    await expect.poll(servingCount).toBe(2);
    await scaleTo(8);
    await expect.poll(servingCount).toBe(8);
    const held = times(32, (index) => streamOutcome(gateway, "bob", `<hold>${index}`));
    await expect.poll(() => engines.flatMap((engine) => engine.held).length).toBe(32);
    expect(new Set(load.outcomes)).toEqual(new Set(["ok"]));

    await scaleTo(0);
    await expect.poll(() => load.outcomes).toContain("model_unavailable");
    expect(await gateway.statusOf("/readyz")).toBe(503);
    expect(await gateway.metric("replica_ready")).toBeUndefined();

    for (const engine of engines) engine.requests.length = 0;
    await scaleTo(2);
    await expect.poll(servingCount).toBe(2);
    for (const engine of engines) engine.releaseAll();
    await load.stop();
    expect(countsOf(await Promise.all(held))).toEqual({ ok: 32 });
    expect(new Set(load.outcomes)).toEqual(new Set(["ok", "model_unavailable"]));
  },
);

test("a new replica gets nothing before its probe has passed", async (context) => {
  const { engines, gateway, scaleTo } = await setUp(context, 4);
  const [, , sound, unprobed] = engines;
  unprobed.script("", () => new Promise(() => {}));
  const load = streamLoad(gateway, "alice");
  await scaleTo(4);
  await expect.poll(() => servedBy(sound)).toBeGreaterThan(10);
  await load.stop();
  expect(unprobed.requests.length).toBeGreaterThan(0);
  expect(servedBy(unprobed)).toBe(0);
  expect(new Set(load.outcomes)).toEqual(new Set(["ok"]));
});

test("while DNS fails, the replicas stay as they were", async (context) => {
  const { dns, gateway, scaleTo } = await setUp(context, 2);
  Object.assign(dns, { isFailing: true, queryCount: 0 });
  await expect.poll(() => dns.queryCount).toBeGreaterThan(6);
  expect(await gateway.metric("replicas", '"ready"')).toBe(2);
  expect(await streamOutcome(gateway, "alice", "<slow>")).toBe("ok");
  expect(gateway.logs.filter(({ msg }) => msg.includes("cannot be looked up"))).toHaveLength(1);
  dns.isFailing = false;
  await scaleTo(1);
});
