// @module-tag slow
import { expect, test } from "vitest";
import { measureStreamCpu, streamCpuSummary } from "./stream-cpu.ts";

test("the CPU comparison serves whole streams under each policy, and reports them", async () => {
  const cpu = await measureStreamCpu({ streams: 20, streamTokens: 4, rounds: 1 });
  expect(cpu.rows.map(({ policy }) => policy)).toEqual(["unpadded", "padded", "paced"]);
  for (const { cpuMs } of cpu.rows) expect(cpuMs.median).toBeGreaterThanOrEqual(0);
  expect(streamCpuSummary(cpu)).toMatch(/20 streams.*\nunpadded.*\npadded.*\npaced/);
});
