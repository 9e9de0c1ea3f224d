// @module-tag slow
import { expect, test } from "vitest";
import { runCli } from "../../testing/cli.ts";

test("the relay and both kinds of connection are measured", async () => {
  const { stdout, stderr } = await runCli(
    "bench dispatch --calls 100 --rounds 1 --json".split(" "),
  );
  const { results } = JSON.parse(stdout || "{}");
  expect(
    results?.map(({ cpuUs }) => cpuUs > 0),
    stderr,
  ).toEqual([true, true, true]);
});
