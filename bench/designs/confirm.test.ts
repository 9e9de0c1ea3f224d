// @module-tag slow
import { expect, test } from "vitest";
import { confirmCheapest } from "./confirm.ts";

test("a second audit that cannot run is a failure, and keeps the first's results", async () => {
  const leaks = { tenant: { verdict: "bounded", isSmokeTest: true } };
  const designs = [{ name: "tenant", prefillTokens: 1, leaks }];
  const setup = {
    target: { entry: { engine: "no such engine" } },
    workload: { publicTokens: 8, seed: 1 },
    tokensPerWord: 1,
  };
  expect(await confirmCheapest(designs, "tenant", setup, {})).toEqual({
    designs,
    confirmations: [],
    failures: [{ name: "tenant", reason: expect.stringMatching(/second audit.*did not start/) }],
  });
});
