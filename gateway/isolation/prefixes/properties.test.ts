// @module-tag slow
// Seeded mixes of registrations, deletions, purges and requests, through a real gateway and worker.
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { commonLength } from "../../../kvcache/prefix-cache.ts";
import { keyOf, openGateway, say, user } from "../../../testing/gateway.ts";
import { WorkerPrefixHolder } from "../../engines/worker/prefix-holder.ts";
import { JobFactory } from "../job.ts";

const SEED_COUNT = Number(process.env.KVFENCE_PREFIX_SEEDS ?? 1);
const STEP_COUNT = 90;
const END_USER_COUNT = 4;

/** A text is a word, and each letter stands for this many tokens, which is several blocks. */
const LETTER_TOKENS = 64;
/** What the template writes before a user's text. */
const OPENING_TOKENS = { chat: 6, text: 0 };

const KEYS = {
  ann: { tenant: "acme" },
  bob: { tenant: "acme" },
  cat: { tenant: "acme", policy: "wide" },
  zoe: { tenant: "globex" },
};

const OPERATORS = [
  { kind: "chat", word: "a" },
  { kind: "text", word: "b", tenants: ["globex"] },
];

const textOf = (word) => [...word].map((letter) => letter.repeat(LETTER_TOKENS)).join("");
const bodyOf = ({ kind, word }, ending = "") =>
  kind === "chat" ? { messages: say(textOf(word) + ending) } : { prompt: textOf(word) + ending };

const CONFIG = {
  keys: Object.entries(KEYS).map(([name, fields]) => user(name, fields)),
  policies: { wide: { prefixes: "tenant" } },
  publicPrompts: Object.fromEntries(
    OPERATORS.map((entry) => [entry.kind, { ...bodyOf(entry), tenants: entry.tenants }]),
  ),
};

const key = fc.constantFrom(...Object.keys(KEYS));
const name = fc.constantFrom("first", "second");
const kind = fc.constantFrom("chat", "chat", "text");
const wordOf = (minLength, maxLength) =>
  fc.string({ unit: fc.constantFrom("a", "b"), minLength, maxLength });
const stepOf = (weight, action, fields) => ({
  weight,
  arbitrary: fc.record({ action: fc.constant(action), key, ...fields }),
});
const anyStep = fc.oneof(
  stepOf(24, "ask", { kind, word: wordOf(3, 3), endUser: fc.nat(END_USER_COUNT - 1) }),
  stepOf(10, "put", { kind, word: wordOf(1, 2), name }),
  stepOf(3, "delete", { name }),
  stepOf(2, "purge", { isWholeTenant: fc.boolean() }),
);

const stepsOf = (seed) => fc.sample(anyStep, { seed, numRuns: STEP_COUNT, unbiased: true });

const inOneTenant = (left, right) => KEYS[left].tenant === KEYS[right].tenant;
const mayRead = (reader, holder) =>
  reader === holder || (KEYS[holder].policy === "wide" && inOneTenant(reader, holder));
const isSameUser = (left, right) => left.key === right.key && left.endUser === right.endUser;

/** Takes one step, and gives the counts that its caller is told. */
async function take(gateway, step) {
  const { action, key, name, kind, endUser, isWholeTenant } = step;
  if (action === "purge") {
    const target = { tenant: KEYS[key].tenant, user: isWholeTenant ? undefined : key };
    expect((await gateway.admin("purge", target)).status).toBe(200);
    return undefined;
  }
  if (action === "ask") {
    const body = { ...bodyOf(step, "?"), user: `u${endUser}`, max_tokens: 1, temperature: 0 };
    const path = kind === "chat" ? "/v1/chat/completions" : "/v1/completions";
    const response = await gateway.post(key, body, { path });
    expect(response.status).toBe(200);
    return (await response.json()).usage;
  }
  const response = await fetch(`${gateway.url}/v1/prefixes/${key}-${name}`, {
    method: action.toUpperCase(),
    headers: { authorization: `Bearer ${keyOf(key)}` },
    body: action === "put" ? JSON.stringify({ model: "m", ...bodyOf(step) }) : undefined,
  });
  const answer = await response.text();
  if (action === "delete") return response.status;
  expect(response.ok, answer).toBe(true);
  const counts = answer.match(/"\w*tokens":\d+/gi);
  expect(counts.length).toBeGreaterThan(1);
  return counts;
}

/** What each step is told by a new gateway and worker. */
async function play(steps, afterEach) {
  const gateway = await openGateway(CONFIG);
  try {
    const answers = new Map();
    for (const step of steps) {
      answers.set(step, await take(gateway, step));
      await afterEach?.(step);
    }
    return answers;
  } finally {
    await gateway.close();
  }
}

/** For each request, the letters that it hit, and those that it may read as a prefix and as its own. */
function hitsOf(answers) {
  const hits = [];
  let [registered, asked] = [[], []];
  for (const [step, answer] of answers) {
    const { action, key, name, kind, word, isWholeTenant } = step;
    if (action === "purge") {
      const stays = (each) => (isWholeTenant ? !inOneTenant(each.key, key) : each.key !== key);
      [registered, asked] = [registered.filter(stays), asked.filter(stays)];
    } else if (action === "ask") {
      const longestIn = (texts) =>
        Math.max(
          0,
          ...texts.map((each) => (each.kind === kind ? commonLength(each.word, word) : 0)),
        );
      const tokens = answer.prompt_tokens_details.cached_tokens - OPENING_TOKENS[kind];
      hits.push({
        step,
        hit: Math.round(Math.max(0, tokens) / LETTER_TOKENS),
        prefix: longestIn([
          ...OPERATORS.filter(({ tenants }) => tenants?.includes(KEYS[key].tenant) ?? true),
          ...registered.filter((each) => mayRead(key, each.key)),
        ]),
        own: longestIn(asked.filter((each) => isSameUser(each, step))),
        anyones: longestIn([...registered, ...asked]),
      });
      asked.push(step);
    } else {
      registered = registered.filter((each) => each.key !== key || each.name !== name);
      if (action === "put") registered.push(step);
    }
  }
  return hits;
}

const isLeak = ({ hit, prefix, own }) => hit > Math.max(prefix, own);

/** One key's steps whose counts change without other keys' text and half of its own end users. */
async function countsThatShowOthers(answers, observer, afterEach) {
  const isVisible = (step) =>
    step.action === "purge" ||
    (step.action === "ask"
      ? step.key === observer && step.endUser % 2 === 0
      : mayRead(observer, step.key));
  const alone = await play([...answers.keys()].filter(isVisible), afterEach);
  return [...alone]
    .map(([step, answer]) => ({ step, alone: answer, amongOthers: answers.get(step) }))
    .filter(({ alone, amongOthers }) => JSON.stringify(alone) !== JSON.stringify(amongOthers));
}

const OBSERVERS = Object.keys(KEYS);
const SEEDS = Array.from({ length: SEED_COUNT }, (_, index) => index + 1);

test.for(SEEDS)(
  "seed %i: hits cover only what may be read, and no count shows others",
  async (seed) => {
    const answers = await play(stepsOf(seed));
    const hits = hitsOf(answers);
    expect(hits.filter(isLeak)).toEqual([]);
    expect(hits.filter(({ hit, prefix }) => hit < prefix)).toEqual([]);
    // The run had something to show: readers and owners hit, and there was text to leak.
    expect(hits.some(({ hit, own }) => hit > Math.max(own, 1))).toBe(true);
    expect(hits.some(({ hit, prefix }) => hit > prefix)).toBe(true);
    expect(hits.some(({ hit, anyones }) => hit < anyones)).toBe(true);
    for (const observer of OBSERVERS)
      expect(await countsThatShowOthers(answers, observer)).toEqual([]);
  },
);

function replace(prototype, method, withOriginal) {
  const faulty = withOriginal(prototype[method]);
  const spy = vi.spyOn(prototype, method).mockImplementation(faulty);
  onTestFinished(() => spy.mockRestore());
}

test("it fails if a request may read other keys' audiences", async () => {
  replace(
    JobFactory.prototype,
    "create",
    (create) =>
      function (...parameters) {
        const job = create.apply(this, parameters);
        const audiences = new Map(
          [...this.prefixes].map(({ audience }) => [audience.id, audience]),
        );
        job.readable.audiences = [...audiences.values()].slice(-4);
        return job;
      },
  );
  expect(hitsOf(await play(stepsOf(1))).some(isLeak)).toBe(true);
});

test("it fails if a prefix is left for its first reader to warm", async () => {
  let cold = [];
  replace(
    WorkerPrefixHolder.prototype,
    "hold",
    (hold) =>
      async function (prefix, signal) {
        if (prefix.registrant === undefined) return hold.call(this, prefix, signal);
        cold.push({ prefix, warm: () => hold.call(this, prefix, new AbortController().signal) });
        return { sharedTokens: LETTER_TOKENS, computedTokens: 0 };
      },
  );
  const warmWhatWasRead = async ({ action, key, kind, word }) => {
    if (action !== "ask") return;
    const isRead = ({ prefix: { input, registrant } }) =>
      mayRead(key, registrant.spec.identity.user) &&
      input.kind === kind &&
      textOf(word).startsWith(input.text ?? input.messages[0].content);
    const read = cold.filter(isRead);
    cold = cold.filter((each) => !isRead(each));
    for (const { warm } of read) await warm();
  };
  const answers = await play(stepsOf(1), warmWhatWasRead);
  const showsOthers = async (observer) => {
    cold = [];
    const shown = await countsThatShowOthers(answers, observer, warmWhatWasRead);
    return shown.some(({ step }) => step.action === "ask");
  };
  let isCaught = false;
  for (const observer of OBSERVERS) isCaught ||= await showsOthers(observer);
  expect(isCaught).toBe(true);
});
