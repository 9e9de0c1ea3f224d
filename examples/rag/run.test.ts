// @module-tag slow
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";

test("the example shares the handbook among one key's end users, and nothing after it", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["examples/rag/run.mjs"]);
  const [bob, cleo, dev, ann, annAgain, eve, otherKey] = Array.from(
    stdout.matchAll(/(\d+) of (\d+) tokens cached/g),
    ([, cached, prompt]) => ({ cached: Number(cached), prompt: Number(prompt) }),
  );
  expect([bob.cached, cleo.cached, otherKey.cached]).toEqual([0, 0, 0]);
  expect(dev.cached / dev.prompt).toBeGreaterThan(0.9);
  expect(annAgain.cached).toBeGreaterThan(ann.cached + 64);
  expect([ann.cached, eve.cached]).toEqual([dev.cached, dev.cached]);
});
