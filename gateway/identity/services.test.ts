// The model runs on the real worker, so a hit is a real one.

import { expect, test } from "vitest";
import { freshText, gatewayForTest, say } from "../../testing/gateway.ts";
import { bearer, startIssuer } from "../../testing/issuer.ts";
import { SLOW } from "../../testing/slow.ts";
import { tinyModels } from "../../testing/tiny-worker.ts";

async function setUp(cacheTokens) {
  const issuer = await startIssuer();
  const gateway = await gatewayForTest({
    models: await tinyModels({ cacheTokens }),
    issuers: { corp: { ...issuer.entry, services: { "*": "default" } } },
  });
  async function hits(sub, service, messages) {
    const token = await issuer.sign({ sub, act: service && { sub: service } });
    return (await gateway.chat("", messages, {}, bearer(token))).cached > 0;
  }
  return { gateway, hits };
}

test(
  "two services that act for one user share no cache, and a purge of the user reaches both",
  SLOW,
  async () => {
    const { gateway, hits } = await setUp();
    const messages = say(freshText(100));
    async function round() {
      const outcomes = [await hits("bob", "mail", messages)];
      for (const service of ["mail", "travel", undefined]) {
        outcomes.push(await hits("alice", service, messages));
      }
      return outcomes;
    }
    expect(await round()).toEqual([false, false, false, false]);
    expect(await round()).toEqual([true, true, true, true]);
    expect((await gateway.admin("purge", { tenant: "acme", user: "alice" })).status).toBe(200);
    expect(await round()).toEqual([true, false, false, false]);
  },
);

test("all of a user's services together get one user's share of the cache", async () => {
  const { gateway, hits } = await setUp(2048);
  for (let index = 0; index < 16; index++) {
    await hits("alice", `service-${index}`, say(freshText(120)));
  }
  const keptTokens = 16 * (await gateway.metric("worker_blocks", "idle"));
  // Her tenant may fill half of the cache, she half of that, and each service half again.
  expect(keptTokens).toBeGreaterThan(256);
  expect(keptTokens).toBeLessThanOrEqual(512);
  const messages = say(freshText(120));
  expect([await hits("bob", "mail", messages), await hits("bob", "mail", messages)]).toEqual([
    false,
    true,
  ]);
});
