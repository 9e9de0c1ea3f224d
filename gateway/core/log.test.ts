import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { scratchFolder } from "../../testing/scratch.ts";
import { createLogger } from "./log.ts";

function heldBytes() {
  setFlagsFromString("--expose-gc");
  // The second collection waits for the first to free its buffers.
  runInNewContext("gc(); gc()");
  return process.memoryUsage().arrayBuffers;
}

test("a log that is behind keeps little more memory than its lines", () => {
  const log = createLogger("info", join(scratchFolder(), "log"));
  const [line, lineCount] = ["x".repeat(500), 5000];
  const beforeBytes = heldBytes();
  // No write ends within this turn. Between two lines, requests use up Node's pool of small buffers.
  for (let count = 0; count < lineCount; count++) {
    log.info(line);
    for (const sizeBytes of [3500, 3500]) Buffer.allocUnsafe(sizeBytes);
  }
  expect(heldBytes() - beforeBytes).toBeLessThan(4 * line.length * lineCount);
});
