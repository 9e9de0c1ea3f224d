import { configOf, user } from "../gateway.ts";

export const SERVER_URLS = [1, 2, 3].map((number) => `http://engine-${number}.invalid`);
const [FIRST, SECOND, THIRD] = SERVER_URLS;

const POLICIES = {
  default: { scope: "user" },
  everyone: { scope: "shared" },
  team: { scope: "tenant" },
  perSession: { scope: "session" },
  noReuse: { scope: "request" },
  metered: { rate: { requestsPerMinute: 180, tokensPerMinute: 6000, burstSeconds: 1 } },
  padded: { padding: { ttftMs: 80 }, rate: { tokensPerMinute: 12_000, burstSeconds: 1 } },
  paced: { padding: { auto: true, tokenIntervalMs: 15 } },
};

/** By the name that `keyOf` makes a key from. A key's user has that name too, unless it says otherwise. */
const KEYS = {
  alice: {},
  aliceAsAuditor: { user: "alice", role: "auditor" },
  alicePadded: { user: "alice", policy: "padded" },
  aliceAtGlobex: { user: "alice", tenant: "globex" },
  bob: {},
  carol: { policy: "team" },
  dave: { policy: "team" },
  erin: { policy: "perSession" },
  erinBound: { user: "erin", policy: "perSession", session: "one" },
  frank: { policy: "noReuse" },
  nameless: { user: undefined },
  pat: { tenant: "globex", policy: "paced" },
  yann: { tenant: "globex", policy: "team" },
  zoe: { tenant: "globex", policy: "metered" },
  ian: { tenant: "initech", policy: "everyone" },
  uma: { tenant: "umbrella", policy: "everyone" },
};

const { bob: _bob, dave: _dave, ...REMAINING_KEYS } = KEYS;

const served = (urls, fields = {}) => ({ engine: "vllm", urls, ...fields });

/** What a reload can change to. */
const EDITIONS = [
  { keys: KEYS, models: { m: served([FIRST, SECOND]), n: served([THIRD]) } },
  { keys: KEYS, models: { m: served([THIRD]), n: served([THIRD]) } },
  { keys: REMAINING_KEYS, models: { m: served([FIRST]) } },
  {
    keys: { ...KEYS, alice: { user: "bob" }, bob: { tenant: "globex" }, erin: {} },
    models: { m: served([FIRST, SECOND], { upstreamModel: "next" }), n: served([SECOND]) },
  },
];

const SMALL = {
  maxRequests: 4,
  maxQueuedRequests: 3,
  maxQueuedPerParty: 2,
  maxRequestsPerReplica: 2,
  maxBodyBytes: 600,
  maxBufferedBytes: 1500,
  maxReplyBytes: 400,
};
const ROOMY = { maxRequests: 16, maxRequestsPerReplica: 8, maxBodyBytes: 600 };
const SHORT_WAITS = {
  maxQueueWaitMs: 200,
  firstTokenTimeoutMs: 400,
  stallTimeoutMs: 250,
  slowReaderTimeoutMs: 300,
  keepAliveIntervalMs: 150,
};

/** With the default waits, a timer that was not cancelled is still there when a schedule ends. */
const LIMITS = [
  { ...SMALL, ...SHORT_WAITS },
  { ...SMALL, maxQueueWaitMs: 60_000 },
  { ...ROOMY, ...SHORT_WAITS, tenantRate: { tokensPerMinute: 30_000, burstSeconds: 1 } },
  ROOMY,
];

export const KEY_NAMES = Object.keys(KEYS);
export const EDITION_COUNT = EDITIONS.length;

/** Checking a config takes longer than a schedule, so each is checked once. */
export const SETUPS = LIMITS.map((limits) => ({
  hasShortWaits: limits.stallTimeoutMs !== undefined,
  editions: EDITIONS.map(({ keys, models }) => {
    const entries = Object.entries(keys).map(([name, fields]) => [name, user(name, fields)]);
    return {
      holders: new Map(entries.map(([name, entry]) => [name, holderOf(entry)])),
      config: configOf({
        witness: false,
        dns: { intervalMs: 60_000 },
        policies: POLICIES,
        keys: entries.map(([, entry]) => entry),
        limits,
        models,
      }),
    };
  }),
}));

/** What the config as written says of a key. The oracle goes by this, and never asks the gateway. */
function holderOf({ tenant, user, session, role, policy = "default" }) {
  const { scope = "user", padding } = POLICIES[policy];
  return { tenant, user, session, role, scope, padding: padding && policy };
}
