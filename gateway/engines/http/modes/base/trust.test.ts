import { expect, test } from "vitest";
import { ServerHistory } from "../../../../isolation/server-history.ts";
import { Trust } from "./trust.ts";

test.each([
  [{ mechanism: "new" }, true],
  [{ mechanism: "new", hasFallback: true }, false],
])("after a leak under the probe %j, the replica is closed: %s", (probe, isClosed) => {
  const history = new ServerHistory();
  const rules = { engine: "vllm", verify: true };
  new Trust(rules, history).record(probe, { outcome: "leaks", evidence: "counters" }, 0);
  const later = new Trust(rules, history);
  expect([later.leaks, later.hasLeaked("new")]).toEqual([isClosed, true]);
});
