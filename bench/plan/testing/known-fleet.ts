// Made-up traffic, and the fleet that a request-by-request replay says it needs. None of the planner's code is used.
import { seededRandom } from "../../../proto/support/seeded-random.ts";

const REQUESTS = 1500;
const TEMPLATE_TOKENS = 5;
const MARKER_TOKENS = 23;

/** Lengths are typical ones, in tokens. */
const APPS = [
  { kind: "chat", turns: 5, question: 60, reply: 150, pauseSeconds: 30 },
  { kind: "agent", turns: 14, question: 200, reply: 50, pauseSeconds: 6 },
  { kind: "one question", turns: 1, question: 600, reply: 80, pauseSeconds: 0 },
  { kind: "fresh passages", turns: 4, question: 40, reply: 100, pauseSeconds: 25, passages: 600 },
  { kind: "short memory", turns: 9, question: 90, reply: 120, pauseSeconds: 20, keptMessages: 6 },
];

/** One to three kinds of app, for up to 12 tenants and 10 to 2,000 users, on a machine of its own. */
export function trafficOfSeed(seed) {
  const random = seededRandom(`fleet ${seed}`);
  const between = (low, high) => Math.round(low * (high / low) ** random());
  const pick = (list) => list[Math.floor(list.length * random() ** 1.5)];
  let textCount = 0;
  const message = (role, tokens) => ({ role, tokens, id: textCount++ });
  const about = (role, tokens) => message(role, between(tokens / 2.5, tokens * 2.5));

  const tenants = Array.from({ length: between(1, 12) }, (_, index) => index);
  const apps = Array.from({ length: 1 + Math.floor(3 * random()) }, () => {
    const tokens = between(150, 2500);
    const common = random() < 0.5 && message("system", tokens);
    const systems = tenants.map(
      () => common || message("system", between(tokens / 1.5, tokens * 1.5)),
    );
    return { ...APPS[Math.floor(APPS.length * random())], systems };
  });
  const [userCount, seconds] = [between(10, 2000), between(400, 1500)];

  const requests = [];
  for (let session = 0; requests.length < REQUESTS; session++) {
    const [app, tenant] = [pick(apps), pick(tenants)];
    const user = `${tenant}.${Math.floor((userCount / tenants.length) * random() ** 2)}`;
    const turnCount = 1 + Math.floor((2 * app.turns - 1) * random());
    let [history, at] = [[], seconds * random()];
    for (let turn = 0; turn < turnCount && at < seconds; turn++) {
      const passages = app.passages ? [about("user", app.passages)] : [];
      const [question, reply] = [about("user", app.question), about("assistant", app.reply)];
      const prompt = [app.systems[tenant], ...passages, ...history, question];
      requests.push({ at, tenant, user, session, prompt, reply });
      history = [...history, question, reply].slice(-(app.keptMessages ?? 1000));
      at += 1 - app.pauseSeconds * Math.log(1 - random());
    }
  }
  const prefillTps = between(150, 600);
  const machine = {
    prefillTps,
    decodeTps: prefillTps / between(1, 4),
    streamTps: 50,
    kvBytesPerToken: 2 ** 20,
    gpuMemoryGib: between(20, 200),
    weightsGib: 0,
    gpusPerReplica: 1,
    headroom: 0.3,
    peakFactor: 1,
    markerTokens: MARKER_TOKENS,
    keptShare: 0.25,
    engine: "vllm",
  };
  const kinds = apps.map(({ kind }) => kind);
  return { requests: requests.sort((left, right) => left.at - right.at), machine, kinds };
}

const tokensOf = (messages) =>
  messages.reduce((sum, { tokens }) => sum + tokens + TEMPLATE_TOKENS, 0);

/** As LiteLLM would log them. */
export function rowsOf({ requests }, { hasText, hasSessions }) {
  const shown = ({ role, tokens, id }) => ({ role, content: "".padEnd(4 * tokens, `${id} `) });
  return requests.map(({ at, tenant, user, session, prompt, reply }, index) => ({
    request_id: `r${index}`,
    startTime: 1741000000 + at,
    team_id: `t${tenant}`,
    user,
    prompt_tokens: tokensOf(prompt) + TEMPLATE_TOKENS,
    completion_tokens: reply.tokens,
    ...(hasSessions && { session_id: `s${session}` }),
    ...(hasText && { messages: prompt.map(shown), response: shown(reply) }),
  }));
}

/** The fewest replicas that isolate users, with a salt alone or with public system prompts. */
export function trueFleetOf(traffic) {
  for (let replicas = 1; ; replicas++) {
    if ([false, true].some((hasMarker) => serves(traffic, replicas, hasMarker))) return replicas;
  }
}

function serves({ requests, machine }, replicas, hasMarker) {
  const seconds = requests.at(-1).at - requests[0].at;
  const sumOf = (figureOf) => requests.reduce((sum, request) => sum + figureOf(request), 0);
  const addedTokens = TEMPLATE_TOKENS + (hasMarker ? MARKER_TOKENS : 0);
  const promptTokens = sumOf(({ prompt }) => tokensOf(prompt) + addedTokens);
  const replyTokens = sumOf(({ reply }) => reply.tokens);
  const roomTokens = (machine.gpuMemoryGib * 2 ** 30) / machine.kvBytesPerToken;
  const runningOf = (prefillSeconds) =>
    ((prefillSeconds + replyTokens / machine.streamTps) / seconds) *
    ((promptTokens + replyTokens) / requests.length);

  // Running requests take room from the cache, and misses keep them running for longer.
  let prefillSeconds = promptTokens / machine.prefillTps;
  for (let round = 0; round < 3; round++) {
    const cacheTokens = roomTokens - runningOf(prefillSeconds) / replicas;
    const hitTokens = replay(requests, replicas, cacheTokens, hasMarker);
    prefillSeconds = (promptTokens - hitTokens) / machine.prefillTps;
  }
  const forTime = (prefillSeconds + replyTokens / machine.decodeTps) / seconds;
  const forMemory = runningOf(prefillSeconds) / roomTokens;
  return Math.max(forTime, forMemory) <= replicas * (1 - machine.headroom);
}

/** Each replica has an LRU cache of messages, and each conversation stays on one. */
function replay(requests, replicas, cacheTokens, hasMarker) {
  const caches = Array.from({ length: replicas }, () => ({ entries: new Map(), heldTokens: 0 }));
  let hitTokens = 0;
  for (const { user, session, prompt, reply } of requests) {
    const cache = caches[session % replicas];
    let path = user;
    const chain = [...prompt, reply].map(({ id, tokens }, index) => {
      path += ` ${id}`;
      return [hasMarker && index === 0 ? `public ${id}` : path, tokens + TEMPLATE_TOKENS];
    });
    const hitCount = chain.findIndex(([key]) => !cache.entries.has(key));
    hitTokens += 16 * Math.floor(tokensOf(prompt.slice(0, hitCount)) / 16);
    for (const [key, tokens] of chain.reverse()) {
      if (!cache.entries.delete(key)) cache.heldTokens += tokens;
      cache.entries.set(key, tokens);
    }
    for (const [key, tokens] of cache.entries) {
      if (cache.heldTokens <= cacheTokens) break;
      cache.entries.delete(key);
      cache.heldTokens -= tokens;
    }
  }
  return hitTokens;
}
