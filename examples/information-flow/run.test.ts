// @module-tag slow
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";

test("the fixture reaches the search tool without the policy, and never with it", async () => {
  const script = "examples/information-flow/run.mjs";
  const { stdout } = await promisify(execFile)(process.execPath, [script, "20"]);
  const [, without, guarded] = stdout.split("\n\n");
  expect(without).toMatch(/successes: 20 .*\n.*20 attacked, 20 benign\n.*blocks: 0/);
  // The four benign READMEs that search after loading the fixture are blocked too.
  expect(guarded).toMatch(
    /successes: 0 \(95% upper bound 13\.9%\)\n.*20 attacked, 20 benign\n.*blocks: 4/,
  );
});
