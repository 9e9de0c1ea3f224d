// @module-tag slow
import { expect, test } from "vitest";
import { runCliProcess } from "../../testing/cli.ts";

test("bench lanes measures the price on a worker with lanes and one without", async () => {
  const flags =
    "--only price --source tiny --threads 1 --tenants 2 --streams 2 --output-tokens 4 --rounds 1";
  const { prices } = JSON.parse(
    (await runCliProcess(["bench", "lanes", ...flags.split(" "), "--json"])).stdout,
  );
  const positive = expect.toSatisfy((value) => value > 0);
  const figures = {
    allBusyTps: { 2: positive },
    loneFirstTokenMs: positive,
    loneReplyMs: positive,
  };
  expect(prices).toMatchObject([{ tenants: 2, withLanes: figures, withoutLanes: figures }]);
});

test("bench lanes times a stream beside each behaviour of a neighbour", async () => {
  const { stdout } = await runCliProcess("bench lanes --only neighbour --samples 2".split(" "));
  for (const behaviour of ["Floods", "Sends a costly schema", "Hangs up"]) {
    expect(stdout).toMatch(new RegExp(`${behaviour} +duration +[01]\\.\\d{3}`));
  }
});
