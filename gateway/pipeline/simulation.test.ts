import { expect, test } from "vitest";
import { EMBEDDINGS_PATH, GENERATION_PATHS } from "../../testing/simulation/apis.ts";
import { MODE_FAULTS } from "../../testing/simulation/mode-faults.ts";
import { PLANTED_FAULTS } from "../../testing/simulation/planted-faults.ts";
import { ENGINE_FAULTS, FLAWS, firstRunsOf, setupOf } from "../../testing/simulation/schedule.ts";
import { simulate } from "../../testing/simulation/simulate.ts";
import { SLOW } from "../../testing/slow.ts";

const DEFAULT_RUN_COUNT = 3000;
/** A shorter run from another seed may miss a rare situation by chance. */
const SURE_RUN_COUNT = 20_000;
const firstSeed = Number(process.env.KVFENCE_SIMULATION_SEED || 1);
const runCount = Number(process.env.KVFENCE_SIMULATION_RUNS || DEFAULT_RUN_COUNT);
if (![firstSeed, runCount].every((each) => Number.isSafeInteger(each) && each > 0)) {
  throw new Error("KVFENCE_SIMULATION_SEED and KVFENCE_SIMULATION_RUNS take whole numbers from 1");
}

const SHARING_MODES = ["plugin on plugin", "marker on stock", "marker on llamacpp"];
const MODE_SITUATIONS = [
  ...[...SHARING_MODES, "salt on stock", "pooling on pooling"].map((mode) => `hit with ${mode}`),
  ...SHARING_MODES.map((mode) => `public hit with ${mode}`),
  // With the cache left out, even the owner must miss.
  "held text left alone",
];

const SITUATIONS = [
  ...MODE_SITUATIONS,
  ...GENERATION_PATHS.flatMap((path) => [`streamed ${path}`, `whole ${path}`]),
  `whole ${EMBEDDINGS_PATH}`,
  ...["queued", "uploading", "waiting", "midstream", "reading slowly"].map((at) => `hang-up ${at}`),
  ...ENGINE_FAULTS.map((fault) => `engine ${fault}`),
  ...["queue_full", "queue_wait", "buffered_bytes", "seats"].map((rule) => `overloaded ${rule}`),
  ...["shared", "tenant", "user", "session", "padded", "paced"].map((kind) => `${kind} hit`),
  ...["too_many_requests", "rate_limited", "request_exceeds_quota", "reply_too_large"],
  ...["engine_timeout", "model_unavailable", "error in a stream", "retry"],
  ...["invalid_api_key", "model_not_found", "padded reply", "paced reply"],
  ...["purge", "purge_refused", "state_unavailable", "return after a purge"],
  ...["shape_not_isolable", "hit after a restart"],
  ...FLAWS.flatMap((flaw) => [
    `unnoticed: ${flaw}`,
    `refused, degraded: ${flaw}`,
    `refused, restarted: ${flaw}`,
  ]),
];

const unreached = (situations, counts) => situations.filter((name) => counts[name] === undefined);

test("a few schedules on each kind of server reach every mode, and keep every promise", async () => {
  expect(unreached(MODE_SITUATIONS, await simulate(firstRunsOf(4, 75)))).toEqual([]);
});

test("every schedule gives back all it took, cuts nothing off silently, and keeps hits to their owners", {
  ...SLOW,
  timeout: 900_000 + 100 * runCount,
}, async () => {
  const counts = await simulate([{ firstSeed, runCount }]);
  if (process.env.KVFENCE_SIMULATION_RUNS) console.log(counts);
  if (runCount < (firstSeed === 1 ? DEFAULT_RUN_COUNT : SURE_RUN_COUNT)) return;
  expect(unreached(SITUATIONS, counts)).toEqual([]);
});

test("a seed gives the same run each time", SLOW, async () => {
  const run = () => simulate(firstRunsOf(4, 8));
  expect(await run()).toEqual(await run());
});

const FAULTS = [...PLANTED_FAULTS, ...MODE_FAULTS];

test.each(FAULTS)("$name is caught, with a seed that repeats it", SLOW, async (fault) => {
  const { plant, report, serverKind, runCount = 25 } = fault;
  const suits = ({ firstSeed }) => !serverKind || setupOf(firstSeed).serverKind === serverKind;
  const failureOf = (ranges) => simulate(ranges, plant).catch((error) => error);
  const failure = await failureOf(firstRunsOf(400, runCount).filter(suits));
  expect(failure.message).toContain(report);
  expect(failure.message).toContain(`KVFENCE_SIMULATION_SEED=${failure.seed} `);

  const repeated = await failureOf([{ firstSeed: failure.seed, runCount: 1 }]);
  expect(repeated.message).toBe(failure.message);
});
