import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { floodTools, tenantKeys } from "../../../testing/floods.ts";
import { configOf, freshText, gatewayForTest, say, under, user } from "../../../testing/gateway.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SLOW } from "../../../testing/slow.ts";
import { tinyModels } from "../../../testing/tiny-worker.ts";
import { assessDeployment } from "../../commands/doctor/doctor.ts";

const BLOCK_TOKENS = 16;
const CACHE_TOKENS = 2048;

const standAlone = (settings) => tinyModels({ cacheTokens: CACHE_TOKENS, ...settings });

async function start(config, promptTokens = 200) {
  const gateway = await gatewayForTest({
    ...config,
    models: config.models ?? (await standAlone()),
  });
  // Unlike `serve`, a test's config does not come with its keys file read.
  const hasReadKeys = () => gateway.logs.some(({ msg }) => msg === "the keys file is read");
  if (config.keysFile) await expect.poll(hasReadKeys).toBe(true);
  const { flood, missedOnRepeat } = floodTools(gateway, freshText, promptTokens);
  return {
    ...gateway,
    missedOnRepeat,
    async floodBy(names, tokens = CACHE_TOKENS) {
      for (const name of names) await flood(name, tokens);
    },
    expectHit: async (name) => expect(await missedOnRepeat(name)).toBeLessThanOrEqual(BLOCK_TOKENS),
    freeTokens: async () => BLOCK_TOKENS * (await gateway.metric("worker_blocks", "free")),
  };
}

test(
  "of 40 tenants on the default cache, the last hits although the other 39 have filled it",
  SLOW,
  async () => {
    const keys = tenantKeys(40);
    const gateway = await start(
      { keys, models: await standAlone({ cacheTokens: undefined }) },
      310,
    );
    const flooders = keys.slice(0, -1).map((key) => key.user);
    await gateway.floodBy(flooders, 900);
    expect(await gateway.freeTokens()).toBeLessThanOrEqual(400);
    await gateway.expectHit("t39");
    // The floor is all that it has.
    expect(await gateway.missedOnRepeat("t39", 600)).toBeGreaterThan(200);
  },
);

test("two of three tenants cannot shut out the third, and the one that is first gets its half", async () => {
  const gateway = await start({ keys: tenantKeys(3) });
  await gateway.floodBy(["t0"]);
  expect(await gateway.freeTokens()).toBe(CACHE_TOKENS / 2);
  await gateway.floodBy(["t1"]);
  await gateway.expectHit("t2");
});

test("a lone tenant can fill the whole cache", async () => {
  const gateway = await start({ keys: tenantKeys(1) });
  await gateway.floodBy(["t0"]);
  expect(await gateway.freeTokens()).toBe(0);
});

test("two users cannot shut out a colleague", async () => {
  const keys = ["alice", "bob", "carol"].map((name) => user(name));
  const gateway = await start({
    keys,
    models: await standAlone({ cacheTokens: 2 * CACHE_TOKENS }),
  });
  await gateway.floodBy(["bob", "carol"]);
  await gateway.expectHit("alice");
});

test.each([
  ["", {}, 1],
  [" in the common lane, and takes nothing from another lane", { lanes: ["acme"] }, 2],
])("a tenant that is added to a full cache gets its floor%s", SLOW, async (_, settings, rooms) => {
  const keysFile = join(scratchFolder(), "keys.yaml");
  const others = rooms > 1 ? [user("alice")] : [];
  const listKeys = (count) => writeFileSync(keysFile, JSON.stringify(tenantKeys(count)));
  listKeys(1);
  const sizes = { cacheTokens: rooms * CACHE_TOKENS, contextTokens: 1024 };
  const models = { m: { engine: "embedded", source: "tiny", threads: 1, ...sizes, ...settings } };
  const gateway = await start({ keys: others, keysFile, models });
  const oldest = say(freshText(900));
  for (const { user } of others) {
    await gateway.floodBy([user]);
    await gateway.chat(user, oldest);
  }
  await gateway.floodBy(["t0"]);
  expect(await gateway.freeTokens()).toBe(0);

  listKeys(2);
  await expect.poll(gateway.freeTokens).toBe(CACHE_TOKENS / 4);
  await gateway.floodBy(["t0"]);
  await gateway.expectHit("t1");
  expect(await gateway.freeTokens()).toBeGreaterThan(0);
  for (const { user } of others) {
    expect((await gateway.chat(user, oldest)).cached).toBeGreaterThan(900);
  }
});

test("floors come on top of a reserve, and stay within a cap", async () => {
  const budgets = [
    { tenant: "t0", reserveTokens: 500 },
    { tenant: "t1", capTokens: 100 },
  ];
  const gateway = await start({ keys: tenantKeys(4), models: await standAlone({ budgets }) }, 100);
  await gateway.floodBy(["t1"]);
  expect(await gateway.freeTokens()).toBe(CACHE_TOKENS - 96);
  await gateway.floodBy(["t2", "t3"]);
  // An eighth of the 1,536 tokens that the reserve's whole blocks leave.
  expect(await gateway.missedOnRepeat("t0", 512 + 192 - 30)).toBeLessThanOrEqual(BLOCK_TOKENS);
});

test("a second gateway's long public prompt fits in a full cache, and the floors then follow", async () => {
  const config = { keys: tenantKeys(3), models: await standAlone() };
  const first = await start(config, 50);
  await first.floodBy(["t0", "t1"]);

  const text = freshText(1400);
  const second = await start({ ...config, publicPrompts: { long: { text } } });
  expect((await second.chat("t0", under(text, "hi"))).cached).toBe(1408);
  await first.floodBy(["t0", "t1"]);
  await first.expectHit("t2");
});

test("a worker with pooled eviction is asked for no floors, and serves", async () => {
  const gateway = await start({
    keys: tenantKeys(3),
    models: await standAlone({ eviction: "pooled" }),
  });
  await gateway.floodBy(["t0"]);
  expect(await gateway.freeTokens()).toBe(0);
  await gateway.expectHit("t2");
});

test("doctor gives the floors' size, and it and the log say when they are too small", async () => {
  const models = await standAlone();
  const reportFor = async (count) =>
    (await assessDeployment(configOf({ keys: tenantKeys(count), models }))).models[0].replicas[0];
  const roomy = await reportFor(4);
  expect(JSON.stringify(roomy.promises.P3)).toContain("a floor of 256 tokens");
  expect(roomy.findings).toEqual([]);

  const shortage = expect.stringMatching(/^100 tenants .* only 0 tokens/);
  expect((await reportFor(100)).findings).toMatchObject([{ problem: shortage }]);
  const gateway = await start({ keys: tenantKeys(100), models });
  expect(gateway.logs).toContainEqual(expect.objectContaining({ msg: shortage }));
  await gateway.expectHit("t99");
});
