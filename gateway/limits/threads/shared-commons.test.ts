import { once } from "node:events";
import { dirname, join } from "node:path";
import { Worker } from "node:worker_threads";
import { expect, test } from "vitest";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { packageFile } from "../../../proto/support/package-files.ts";
import { commonMemoryFor, SharedCommons } from "./shared-commons.ts";

const newMemory = () => commonMemoryFor(2, limitsSchema.parse({ maxRequests: 1 }));

test("counts that are held outlast any number of names that have come and gone", () => {
  const memory = newMemory();
  const [own, other] = [0, 1].map(() => new SharedCommons(memory).numbers("places"));
  for (let index = 0; index < 1000; index++) own.set(`held ${index}`, index + 1);
  for (let index = 0; index < 80_000; index++) {
    other.set(`passing ${index}`, 1);
    other.delete(`passing ${index}`);
  }
  const counts = Array.from({ length: 1000 }, (_, index) => other.get(`held ${index}`) - index);
  expect(counts).toEqual(Array(1000).fill(1));
  expect(new SharedCommons(memory).numbers("seats").get("held 1")).toBeUndefined();
});

test("threads that add to one count at once lose nothing", async () => {
  const memory = newMemory();
  const built = join(dirname(packageFile("#cli")), "gateway/limits/threads/shared-commons.js");
  const script = `import(${JSON.stringify(built)}).then(({ SharedCommons }) => {
    const commons = new SharedCommons(require("node:worker_threads").workerData);
    const cell = commons.cell("sum");
    for (let count = 0; count < 300_000; count++) commons.exclusively(() => cell.value++);
  })`;
  const run = () => once(new Worker(script, { eval: true, workerData: memory }), "exit");
  await Promise.all([run(), run(), run()]);
  expect(new SharedCommons(memory).cell("sum").value).toBe(900_000);
});
