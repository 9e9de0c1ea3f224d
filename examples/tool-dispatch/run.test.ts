// @module-tag slow
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";

test("the example goes through credential, handle, approval and withdrawal", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, [
    "examples/tool-dispatch/run.mjs",
  ]);
  expect(stdout).toMatch(
    /account \[redacted\].*rule: release.*"day":"Friday".*approval_pending.*Sent\./s,
  );
  expect(stdout).toContain("Still offered: office__read, office__send, kvfence__ask\n");
  expect(stdout).not.toContain("merger closes");
});
