import { expect, test } from "vitest";
import { chooseBatch } from "./choice.ts";

const at = (batchSize, decodeTps) => ({ batchSize, decodeTps, streamTps: decodeTps / batchSize });
const batches = [at(1, 100), at(4, 360), at(16, 320), at(64, 640)];

test.each([
  [20, 4, undefined],
  [95, 1, undefined],
  [10, 64, expect.stringContaining("larger --batch-size")],
  [200, 1, expect.stringContaining("No batch size gave a request 200")],
])("users who need %d tokens a second get a batch of %d", (minStreamTps, batchSize, warning) => {
  expect(chooseBatch({ batches }, minStreamTps)).toEqual({
    batch: expect.objectContaining({ batchSize }),
    warning,
  });
});
