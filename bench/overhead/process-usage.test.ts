import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { familyUsageOf, usageOf } from "./process-usage.ts";

test("a target is charged for its children's CPU time and memory", async () => {
  const work = "while (process.cpuUsage().user < 1e5); console.log(); process.stdin.resume()";
  const shell = spawn("sh", ["-c", '"$0" -e "$1"; true', process.execPath, work]);
  onTestFinished(() => shell.stdin.end());
  await once(shell.stdout, "data");

  const [own, family] = [usageOf(shell.pid), familyUsageOf(shell.pid)];
  expect(family.cpuUs - own.cpuUs).toBeGreaterThanOrEqual(80_000);
  expect(family.residentBytes - own.residentBytes).toBeGreaterThan(10e6);
});
