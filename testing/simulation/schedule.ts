import { seededRandom } from "../../proto/support/seeded-random.ts";
import { API_PATHS } from "./apis.ts";
import { EDITION_COUNT, KEY_NAMES, SERVER_URLS, SETUPS } from "./configs.ts";

export const ENGINE_FAULTS = [
  "fails at once",
  "refuses",
  "never starts",
  "fails midway",
  "stalls midway",
  "ends early",
];
const STORE_FAULTS = ["refuses", "hangs", "loses its answers", "is wiped"];
const SESSIONS = [undefined, undefined, "one", "two"];
const PURGE_TARGETS = [
  { tenant: "acme" },
  { tenant: "acme", user: "alice" },
  { tenant: "acme", user: "bob" },
  { tenant: "acme", user: "dave" },
  { tenant: "acme", user: "erin", session: "one" },
  { tenant: "acme", session: "two" },
  { tenant: "globex" },
  { tenant: "globex", user: "alice" },
  { tenant: "initech" },
];

/** Requests come in two waves, far enough apart for a purge to be acknowledged or a lease to end. */
const SECOND_WAVE_MS = 2300;
/** Where the gateway would wait for minutes, every client leaves before that. */
const PATIENCE_MS = 900;

/** All that will happen in one run, as plain data that depends on nothing but the seed. */
export function scheduleOf(seed) {
  const dice = diceOf(seed);
  const { between, chance, pick, some } = dice;
  const setupIndex = between(0, SETUPS.length - 1);
  // Few callers meet each other's text, and their own, more often.
  const cast = some(1, 4, () => pick(KEY_NAMES));
  const spreadMs = pick([10, 100, 400]);
  const waves = chance(0.5) ? [0] : [0, SECOND_WAVE_MS];
  const moment = () => pick(waves) + between(0, spreadMs);
  const edition = () => between(0, EDITION_COUNT - 1);

  const steps = [
    ...some(4, 12, () => ({
      kind: "request",
      atMs: moment(),
      key: pick(cast),
      ...requestOf(dice, SETUPS[setupIndex]),
    })),
    ...some(0, 2, () => ({ kind: "reload", atMs: moment(), edition: edition() })),
    ...some(0, waves.length > 1 ? 2 : 0, () => ({
      kind: "purge",
      atMs: between(0, spreadMs),
      target: pick(PURGE_TARGETS),
    })),
  ];
  if (chance(0.25)) {
    const [url, durationMs] = [pick(SERVER_URLS), between(1, 300)];
    steps.push({ kind: "serverOutage", atMs: moment(), url, durationMs });
  }
  if (chance(0.25)) {
    const [fault, durationMs] = [pick(STORE_FAULTS), pick([50, 600, 3000])];
    steps.push({ kind: "storeOutage", atMs: between(0, spreadMs), fault, durationMs });
  }
  steps.sort((left, right) => left.atMs - right.atMs);
  return {
    setupIndex,
    edition: edition(),
    hasSharedRates: chance(0.5),
    replicaStartMs: pick([0, 0, 60]),
    steps,
  };
}

function requestOf({ between, chance, pick, some }, { hasShortWaits }) {
  const latestHangUpMs = hasShortWaits ? undefined : PATIENCE_MS;
  return {
    path: pick(API_PATHS),
    model: chance(0.85) ? "m" : "n",
    session: pick(SESSIONS),
    isStreamed: chance(0.6),
    fillerBytes: chance(0.75) ? 0 : between(100, 550),
    uploadMs: chance(0.75) ? 0 : between(1, 60),
    readMs: chance(0.75) ? 0 : pick([5, 40, Number.POSITIVE_INFINITY]),
    hangUpAfterMs: chance(0.25) ? between(0, pick([10, 60, 200])) : latestHangUpMs,
    firstTokenMs: between(0, pick([20, 20, 120])),
    tokenMs: pick([0, 0, 10]),
    tokenCount: between(1, pick([3, 3, 7])),
    // One for each attempt.
    engineFaults: chance(0.7) ? [] : some(1, 2, () => pick(ENGINE_FAULTS)),
  };
}

function diceOf(seed) {
  const random = seededRandom(seed);
  const between = (least, most) => least + Math.floor(random() * (most - least + 1));
  return {
    between,
    chance: (probability) => random() < probability,
    pick: (choices) => choices[between(0, choices.length - 1)],
    some: (least, most, make) => Array.from({ length: between(least, most) }, make),
  };
}
