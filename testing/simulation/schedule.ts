import { seededRandom } from "../../proto/support/seeded-random.ts";
import { EMBEDDINGS_PATH, GENERATION_PATHS, shapesOf } from "./apis.ts";
import {
  EDITION_COUNT,
  hasShortWaits,
  KEY_NAMES,
  LIMITS,
  PROBE_INTERVAL_MS,
  SERVER_KINDS,
  SERVER_URLS,
} from "./configs.ts";

export const ENGINE_FAULTS = [
  "fails at once",
  "refuses",
  "never starts",
  "fails midway",
  "stalls midway",
  "ends early",
];
export const FLAWS = ["ignores salts", "has no plugin"];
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

/**
 * Verifying a replica costs as much as ten schedules. So one gateway plays this many in a row, and
 * only its first few, and a few more by chance, reload its config or upset its servers.
 */
export const SCHEDULES_PER_WORLD = 250;
export const STORMY_SCHEDULES = 5;
const STORM_CHANCE = 0.015;

/** The gateway and servers that a seed's schedule is played on. Any four in a row have all kinds and limits. */
export function setupOf(seed) {
  const index = Math.floor((seed - 1) / SCHEDULES_PER_WORLD);
  const { between, chance } = diceOf(`world ${index}`);
  return {
    firstSeed: index * SCHEDULES_PER_WORLD + 1,
    serverKind: SERVER_KINDS[index % SERVER_KINDS.length],
    limitsIndex: (index + Math.floor(index / SERVER_KINDS.length)) % LIMITS.length,
    edition: between(0, EDITION_COUNT - 1),
    hasSharedRates: chance(0.5),
  };
}

/** The seeds of the first `runCount` schedules on each of the first `worldCount` gateways. */
export function firstRunsOf(worldCount, runCount) {
  const rangeOf = (_, index) => ({ firstSeed: index * SCHEDULES_PER_WORLD + 1, runCount });
  return Array.from({ length: worldCount }, rangeOf);
}

/** All that will happen in one run, as plain data that depends on nothing but the seed. */
export function scheduleOf(seed, setup) {
  const dice = diceOf(seed);
  const { between, chance, pick, some } = dice;
  // Few callers, with few forms of request, meet each other's text, and their own, more often.
  const cast = some(1, 4, () => pick(KEY_NAMES));
  const forms = some(1, 3, () => formOf(dice, setup));
  const spreadMs = pick([10, 100, 400]);
  const waves = chance(0.5) ? [0] : [0, SECOND_WAVE_MS];
  const moment = () => pick(waves) + between(0, spreadMs);
  const isStormy = seed < setup.firstSeed + STORMY_SCHEDULES || chance(STORM_CHANCE);

  const steps = [
    ...some(4, 12, () => ({
      kind: "request",
      atMs: moment(),
      key: pick(cast),
      ...requestOf(dice, setup, pick(forms)),
    })),
    ...some(0, waves.length > 1 ? 2 : 0, () => ({
      kind: "purge",
      atMs: between(0, spreadMs),
      target: pick(PURGE_TARGETS),
    })),
    ...(isStormy ? some(1, 2, () => ({ atMs: moment(), ...upsetOf(dice, setup) })) : []),
  ];
  if (chance(0.25)) {
    const [fault, durationMs] = [pick(STORE_FAULTS), pick([50, 600, 3000])];
    steps.push({ kind: "storeOutage", atMs: between(0, spreadMs), fault, durationMs });
  }
  return steps.sort((left, right) => left.atMs - right.atMs);
}

function upsetOf({ between, chance, pick }, { serverKind }) {
  if (chance(0.5)) return { kind: "reload", edition: between(0, EDITION_COUNT - 1) };
  const url = pick(SERVER_URLS);
  const flaw = serverKind === "plugin" ? pick(FLAWS) : FLAWS[0];
  return pick([
    { kind: "serverOutage", url, durationMs: between(1, 300) },
    { kind: "restart", url, flaw: chance(0.3) ? undefined : flaw, flawMs: pick([3000, 20_000]) },
    { kind: "degrade", url, flaw, flawMs: pick([30_000, 1.25 * PROBE_INTERVAL_MS]) },
  ]);
}

function formOf({ pick }, { serverKind }) {
  const paths = serverKind === "pooling" ? [EMBEDDINGS_PATH] : GENERATION_PATHS;
  const shape = pick([...new Set(paths.flatMap(shapesOf))]);
  return { shape, paths: paths.filter((path) => shapesOf(path).includes(shape)) };
}

function requestOf({ between, chance, pick, some }, { limitsIndex }, { shape, paths }) {
  const latestHangUpMs = hasShortWaits(limitsIndex) ? undefined : PATIENCE_MS;
  const path = pick(paths);
  return {
    path,
    shape,
    model: chance(0.85) ? "m" : "n",
    session: pick(SESSIONS),
    isStreamed: path !== EMBEDDINGS_PATH && chance(0.6),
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
