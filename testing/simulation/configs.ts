import { configOf, user } from "../gateway.ts";
import { PUBLIC_TEXT } from "./prompts.ts";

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

export const HEALTH_INTERVAL_MS = 10_000;
export const PROBE_INTERVAL_MS = 180_000;

/** How the config names each kind of server. Only the server knows whether it has the plugin. */
const ENTRIES = {
  plugin: { engine: "vllm" },
  stock: { engine: "vllm" },
  llamacpp: { engine: "llamacpp" },
  pooling: { engine: "vllm", task: "embeddings" },
};

/** What a reload can change to. */
const EDITIONS = [
  { keys: KEYS, models: { m: { urls: [FIRST, SECOND] }, n: { urls: [THIRD] } } },
  { keys: KEYS, models: { m: { urls: [THIRD] }, n: { urls: [THIRD] } } },
  { keys: REMAINING_KEYS, models: { m: { urls: [FIRST] } } },
  {
    keys: { ...KEYS, alice: { user: "bob" }, bob: { tenant: "globex" }, erin: {} },
    models: { m: { urls: [FIRST, SECOND], upstreamModel: "next" }, n: { urls: [SECOND] } },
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

/** These outlast a gateway, so a timer that was not cancelled is still there when it has stopped. */
const HOUR_MS = 3_600_000;
const LONG_WAITS = {
  maxQueueWaitMs: HOUR_MS,
  firstTokenTimeoutMs: HOUR_MS,
  stallTimeoutMs: HOUR_MS,
};

export const LIMITS = [
  { ...SMALL, ...SHORT_WAITS },
  { ...SMALL, ...LONG_WAITS },
  { ...ROOMY, ...SHORT_WAITS, tenantRate: { tokensPerMinute: 30_000, burstSeconds: 1 } },
  { ...ROOMY, ...LONG_WAITS },
];

export const SERVER_KINDS = Object.keys(ENTRIES);
export const KEY_NAMES = Object.keys(KEYS);
export const EDITION_COUNT = EDITIONS.length;

export const hasShortWaits = (limitsIndex) => LIMITS[limitsIndex].stallTimeoutMs < HOUR_MS;

const checked = new Map();

/** Checking a config takes longer than a schedule, so each is checked once. */
export function editionOf({ serverKind, limitsIndex }, index) {
  const key = `${serverKind} ${limitsIndex} ${index}`;
  if (!checked.has(key)) {
    checked.set(key, check(EDITIONS[index], ENTRIES[serverKind], LIMITS[limitsIndex]));
  }
  return checked.get(key);
}

function check({ keys, models }, kindFields, limits) {
  const entries = Object.entries(keys).map(([name, fields]) => [name, user(name, fields)]);
  const common = {
    ...kindFields,
    healthIntervalMs: HEALTH_INTERVAL_MS,
    probeIntervalMs: PROBE_INTERVAL_MS,
    maxRunningRequests: 4,
  };
  const served = Object.entries(models).map(([name, fields]) => [name, { ...common, ...fields }]);
  return {
    holders: new Map(entries.map(([name, entry]) => [name, holderOf(entry)])),
    config: configOf({
      witness: false,
      dns: { intervalMs: 60_000 },
      policies: POLICIES,
      keys: entries.map(([, entry]) => entry),
      publicPrompts: { common: { text: PUBLIC_TEXT } },
      limits,
      models: Object.fromEntries(served),
    }),
  };
}

/** What the config as written says of a key. The oracle goes by this, and never asks the gateway. */
function holderOf({ tenant, user, session, role, policy = "default" }) {
  const { scope = "user", padding } = POLICIES[policy];
  return { tenant, user, session, role, scope, padding: padding && policy };
}
