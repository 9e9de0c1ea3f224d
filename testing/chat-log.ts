import { DESIGNS } from "../bench/design.ts";
import { seededRandom } from "../proto/support/seeded-random.ts";

const MAX_TURNS = 6;

/** A made-up log for the plan: users take turns at random under one public prompt. */
export function chatLog({ seed, requests, users, tenants = 1, publicTokens, turnTokens, gapMs }) {
  const random = seededRandom(seed);
  const histories = new Map();
  let nextId = 1;
  const rows = Array.from({ length: requests }, (_, index) => {
    const user = Math.floor(users * random() ** 2);
    const earlier = histories.get(user) ?? [];
    const history = [...(earlier.length < MAX_TURNS ? earlier : []), nextId++];
    histories.set(user, history);
    const session = `s${history[0]}`;
    return {
      atMs: index * gapMs,
      identity: { tenant: `t${user % tenants}`, user: `u${user}`, session },
      conversation: session,
      ids: [0, ...history],
      tokens: [publicTokens, ...history.map(() => turnTokens)],
      promptSegments: 1 + history.length,
      publicSegments: 1,
      partition: "everyone",
      promptTokens: publicTokens + history.length * turnTokens,
      outputTokens: 20,
    };
  });
  const sumOf = (figureOf) => rows.reduce((sum, row) => sum + figureOf(row), 0);
  return {
    rows,
    title: "a made-up log",
    requestCount: requests,
    segmentCount: sumOf(({ ids }) => ids.length),
    promptTokens: sumOf(({ promptTokens }) => promptTokens),
    outputTokens: sumOf(({ outputTokens }) => outputTokens),
    durationSeconds: (requests * gapMs) / 1000,
    peakRequestsPerSecond: 1000 / gapMs,
    blockTokens: 16,
    designs: DESIGNS.map(({ name }) => name),
    assumedDesigns: [],
    openings: [],
    assumptions: [],
    warnings: [],
    async read(_activity, visit) {
      for (const row of rows) visit(row);
    },
  };
}
