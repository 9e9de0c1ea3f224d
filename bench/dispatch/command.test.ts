// @module-tag slow
import { expect, test } from "vitest";
import { runCliProcess } from "../../testing/cli.ts";

test("the relay and both kinds of connection are measured", async () => {
  const { stdout, stderr } = await runCliProcess(
    "bench dispatch --calls 100 --rounds 1 --json".split(" "),
  );
  const { results } = JSON.parse(stdout || "{}");
  expect(
    results?.map(({ cpuUs }) => cpuUs > 0),
    stderr,
  ).toEqual([true, true, true]);
});
