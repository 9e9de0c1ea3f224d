import { expect, test } from "vitest";
import { runCli } from "../../testing/cli.ts";

const PLAN =
  "plan --sessions 1000 --context-tokens 1000 --public-tokens 0 --marker-tokens 0 " +
  "--requests-per-second 300 --prefill-tps 10000 --headroom 0 --lanes";

const plan = (flags) => runCli(`${PLAN} ${flags}`.split(" "));

test("lanes are priced at the part of a replica that their slots use, and never recommended", async () => {
  const { choices, recommended } = JSON.parse((await plan("--tenants 4 --json")).stdout);
  const gpus = Object.fromEntries(choices.map(({ name, gpus }) => [name, gpus]));
  expect(gpus).toMatchObject({ salt: 30, lanes: 40 });
  expect(recommended).toBe("salt");
  expect((await plan("--tenants 4")).stdout).toContain("Each of 4 lanes gets 18.8%");
});

test.each([1, 17])("lanes for %i tenants are bad input", async (count) => {
  const { status, stderr } = await plan(`--tenants ${count}`);
  expect(status).toBe(2);
  expect(stderr).toContain("from 2 to 16 tenants");
});

test("paced lanes and padding get no replica back from a hit", async () => {
  const flags = "--tenants 4 --public-tokens 800 --json";
  const { choices, designs } = JSON.parse((await plan(flags)).stdout);
  const named = Object.fromEntries([...choices, ...designs].map((each) => [each.name, each]));
  expect(named.shared.gpus).toBeLessThan(10);
  expect([named.none.gpus, named.padded.gpus, named.pacedLanes.gpus]).toEqual([30, 45, 43]);
  expect(named.padded.prefillTokens).toBe(named.shared.prefillTokens);
});
