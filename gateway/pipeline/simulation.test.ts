import { expect, test } from "vitest";
import { API_PATHS } from "../../testing/simulation/apis.ts";
import { PLANTED_FAULTS } from "../../testing/simulation/planted-faults.ts";
import { ENGINE_FAULTS } from "../../testing/simulation/schedule.ts";
import { simulate } from "../../testing/simulation/simulate.ts";

const DEFAULT_RUN_COUNT = 400;
const firstSeed = Number(process.env.KVFENCE_SIMULATION_SEED || 1);
const runCount = Number(process.env.KVFENCE_SIMULATION_RUNS || DEFAULT_RUN_COUNT);
if (!Number.isSafeInteger(firstSeed) || !Number.isSafeInteger(runCount) || runCount < 1) {
  throw new Error("KVFENCE_SIMULATION_SEED and KVFENCE_SIMULATION_RUNS take whole numbers");
}

const SITUATIONS = [
  ...API_PATHS.flatMap((path) => [`streamed ${path}`, `whole ${path}`]),
  ...["queued", "uploading", "waiting", "midstream", "reading slowly"].map((at) => `hang-up ${at}`),
  ...ENGINE_FAULTS.map((fault) => `engine ${fault}`),
  ...["queue_full", "queue_wait", "buffered_bytes", "seats"].map((rule) => `overloaded ${rule}`),
  ...["shared", "tenant", "user", "session", "padded", "paced"].map((kind) => `${kind} hit`),
  ...["too_many_requests", "rate_limited", "request_exceeds_quota", "reply_too_large"],
  ...["engine_timeout", "model_unavailable", "error in a stream", "retry"],
  ...["invalid_api_key", "model_not_found", "padded reply", "paced reply"],
  ...["purge", "purge_refused", "state_unavailable", "return after a purge"],
];

test(
  "every schedule gives back all it took, cuts nothing off silently, and keeps hits to their owners",
  async () => {
    const counts = await simulate({ firstSeed, runCount });
    // A short run from another seed may miss a rare situation by chance.
    if (runCount < (firstSeed === 1 ? DEFAULT_RUN_COUNT : 5000)) return;
    const neverReached = SITUATIONS.filter((name) => counts[name] === undefined);
    expect(neverReached).toEqual([]);
  },
  900_000 + 100 * runCount,
);

test("a seed gives the same run each time", async () => {
  const run = () => simulate({ firstSeed, runCount: 20 });
  expect(await run()).toEqual(await run());
});

test.each(PLANTED_FAULTS)("$name is caught, with a seed that repeats it", async (fault) => {
  const failureOf = (seeds) => simulate({ ...seeds, plant: fault.plant }).catch((error) => error);
  const failure = await failureOf({ firstSeed: 1, runCount: DEFAULT_RUN_COUNT });
  expect(failure.message).toContain(fault.report);
  expect(failure.message).toContain(`KVFENCE_SIMULATION_SEED=${failure.seed} `);

  const repeated = await failureOf({ firstSeed: failure.seed, runCount: 1 });
  expect(repeated.message).toBe(failure.message);
});
