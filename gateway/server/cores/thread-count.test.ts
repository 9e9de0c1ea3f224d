import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { configOf } from "../../../testing/gateway.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { cpuQuotaIn, obstacleOf, wantedThreads } from "./thread-count.ts";

const vllm = { engine: "vllm", urls: ["http://127.0.0.1:1"] };
const configWith = (changes) => configOf({ models: { m: vllm }, ...changes });

test.each([
  [1, 64, 1],
  [2, 64, 1],
  [4.5, 64, 4],
  [96, 64, 8],
  [96, 2, 3],
  [96, 0.5, 1],
])("auto on %d cores and %d GiB gives %d threads", (coreCount, gibibytes, count) => {
  const machine = () => ({ coreCount, memoryBytes: gibibytes * 2 ** 30 });
  expect(wantedThreads(configWith({ cores: "auto" }), machine)).toBe(count);
});

test.each([
  [{ "cpu.max": "250000 100000\n" }, 2.5],
  [{ "cpu.max": "max 100000\n" }, Infinity],
  [{ "cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n" }, 3],
  [{ "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n" }, Infinity],
  [{}, Infinity],
])("the CPU quota in %j is %d", (files, quota) => {
  const folder = scratchFolder();
  mkdirSync(join(folder, "cpu"));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  expect(cpuQuotaIn(folder)).toBe(quota);
});

test.each([
  [{ models: { m: { engine: "embedded", source: "tiny" } } }, "embedded"],
  [{ models: { m: { ...vllm, engine: "llamacpp" } } }, "slots"],
  [{ models: { m: { ...vllm, lanes: ["acme", "globex"] } } }, "lanes"],
  [{ policies: { padded: { scope: "tenant", padding: { auto: true } } } }, "padding"],
  [{ trace: { file: "trace.jsonl" } }, "trace"],
])("%j keeps a gateway to one thread", (changes, reason) => {
  expect(obstacleOf(configWith({}))).toBeUndefined();
  expect(obstacleOf(configWith(changes))).toContain(reason);
});
