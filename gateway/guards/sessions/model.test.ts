// The real session code on a real folder, against a model that remembers all and loses nothing.
import fc from "fast-check";
import { expect, test } from "vitest";
import { folderWorld } from "../../../testing/folder-world.ts";
import { configOf } from "../../../testing/gateway.ts";
import { SLOW } from "../../../testing/slow.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { digestOf } from "../../state/records/records.ts";
import { covers, join, UNRESTRICTED } from "../labels/label.ts";
import { newCallId, pastOf } from "./past.ts";
import { SessionLabels } from "./session-labels.ts";

const RUN_COUNT = Number(process.env.KVFENCE_PROPERTY_RUNS ?? 20);
const { limits } = configOf();
const PARTIES = [..."abcdefgh"];
const LABELS = PARTIES.map((id) => ({
  sources: [{ id }],
  readers: PARTIES.filter((other) => other !== id),
}));
const worstLabel = () => join({ sources: [{ id: "untraced" }] }, ...LABELS);

const USER = { role: "user", content: "Go on." };
const EXAMPLES = [USER, { role: "assistant", content: "An example." }, USER];
const HISTORY = [USER, { role: "assistant", toolCalls: [{ id: newCallId() }] }, USER];

const sessionId = fc.constantFrom("one", "one", "two", "three");
const sender = {
  gateway: fc.nat(1),
  id: sessionId,
  endUser: fc.constantFrom("", "", "u1", "u2"),
};
const request = fc.record({
  ...sender,
  label: fc.constantFrom(...LABELS),
  isFlagged: fc.boolean(),
  looksNew: fc.boolean(),
  isSubAgent: fc.constantFrom(false, false, true),
  isRejected: fc.boolean(),
});
const MISHAPS = ["none", "none", "save", "restore", "wipe", "damage", "evict", "evict"];
const rounds = fc.array(
  fc.record({
    requests: fc.array(request, { minLength: 1, maxLength: 3 }),
    fork: fc.option(fc.record({ ...sender, childId: sessionId }), { freq: 2 }),
    mishap: fc.constantFrom(...MISHAPS),
    pick: fc.nat(11),
    isRestarted: fc.boolean(),
  }),
  { minLength: 4, maxLength: 8 },
);

/** What each session has seen, by end user. The empty name is a request that names none. */
function newModel() {
  const blank = () => ({ seen: {}, count: 0, origin: undefined, mayBeMissing: false });
  return { one: blank(), two: blank(), three: blank() };
}

function boundOf({ seen }, endUser) {
  const binding = Object.keys(seen).filter((name) => !endUser || !name || name === endUser);
  return join(...binding.map((name) => seen[name]));
}

function see({ seen }, endUser, label) {
  seen[endUser] = join(seen[endUser] ?? UNRESTRICTED, label);
}

const isOpen = ({ seen }) => Object.keys(seen).length > 0;

class Run {
  model = newModel();
  saved = newModel();
  hasLoss = false;

  constructor(stores, { Sessions = SessionLabels, readPast = pastOf }) {
    this.readPast = readPast;
    this.restart = () => {
      this.gateways = stores.map((store) => new Sessions(store, limits, SYSTEM_CLOCK));
    };
    this.restart();
  }

  nameOf(id, endUser) {
    return { owner: "alice", id, from: "header", endUser: endUser ? digestOf(endUser) : undefined };
  }

  /** The steps that the guard takes for a prompt and one call. Each is held to the model as it was `before`. */
  async request({ gateway, id, label, isFlagged, looksNew, isRejected, ...who }, before) {
    const [sessions, known] = [this.gateways[gateway], before[id]];
    const isSubAgent = who.isSubAgent && isOpen(known);
    const endUser = isSubAgent ? "" : who.endUser;
    const name = isSubAgent
      ? { ...this.nameOf(`${id}-sub`), from: "agent", parentId: id }
      : this.nameOf(id, endUser);
    // Where a record has gone without trace, only the request can show that the session goes on.
    const isOpening = !known.mayBeMissing && (looksNew || !(endUser in known.seen));
    const messages = isOpening ? (isFlagged ? EXAMPLES : [USER]) : HISTORY;
    const past = this.readPast(messages, isSubAgent, isFlagged);

    await sessions.tighten(name, { label, past, worstLabel });
    const session = await sessions.tighten(name, { label, past: "some", worstLabel });
    const count = await sessions.count(session, "rejections", Number(isRejected), worstLabel);
    expect(covers(session.label, join(boundOf(known, endUser), label)), "loosened").toBe(true);
    const earlierCount = Math.max(known.count, before[known.origin]?.count ?? 0);
    expect(count, "loosened").toBeGreaterThanOrEqual(earlierCount + Number(isRejected));
    if (!this.hasLoss) expect([session.isLost, count < Infinity]).toEqual([false, true]);

    see(this.model[id], endUser, label);
    if (!isRejected || count === Infinity) return;
    for (const each of new Set([id, known.origin ?? id])) this.model[each].count++;
  }

  /** Resolves with what the model is to learn, once the requests beside it have ended. */
  async fork({ gateway, id, childId, endUser }, before) {
    const parent = before[id];
    if (before[childId].mayBeMissing) return undefined;
    this.hasLoss ||= endUser ? !(endUser in parent.seen) : !isOpen(parent);
    const names = [this.nameOf(id, endUser), this.nameOf(childId, endUser)];
    const { label, isLost } = await this.gateways[gateway].fork(...names, worstLabel);
    expect(covers(label, boundOf(parent, endUser)), "loosened").toBe(true);
    return () => {
      const child = this.model[childId];
      const shared = endUser ? parent.seen[""] : boundOf(parent, "");
      see(child, "", shared ?? UNRESTRICTED);
      see(child, endUser, boundOf(parent, endUser));
      child.count = Math.max(child.count, parent.count);
      if (!isLost) child.origin ??= parent.origin ?? id;
    };
  }

  noteMishap(mishap) {
    if (mishap === "save") this.saved = structuredClone(this.model);
    if (mishap === "save" || mishap === "none") return;
    this.hasLoss = true;
    for (const [id, session] of Object.entries(this.model)) {
      const saved = this.saved[id];
      const isBack = mishap === "restore" && isOpen(saved) && !saved.mayBeMissing;
      session.mayBeMissing ||= isOpen(session) && mishap !== "damage" && !isBack;
    }
  }
}

function neverLooser(planted = {}) {
  const [stores, mishaps] = folderWorld();
  return fc.asyncProperty(rounds, async (steps) => {
    mishaps.wipe();
    mishaps.save();
    const run = new Run(stores.map(planted.wrap ?? ((store) => store)), planted);
    for (const { requests, fork, mishap, pick, isRestarted } of steps) {
      const before = structuredClone(run.model);
      const work = [
        fork && run.fork(fork, before),
        ...requests.map((each) => run.request(each, before)),
      ];
      await Promise.allSettled(work);
      const [learn] = await Promise.all(work);
      learn?.();
      mishaps[mishap]?.(pick);
      run.noteMishap(mishap);
      if (isRestarted) run.restart();
    }
  });
}

test(
  "no request, fork, flag or loss leaves a session looser than what it has seen",
  SLOW,
  async () => {
    await fc.assert(neverLooser(), { numRuns: RUN_COUNT, seed: 1, endOnFailure: true });
  },
);

const withRead = (change) => ({
  Sessions: class extends SessionLabels {
    async read(...given) {
      const read = await super.read(...given);
      return { ...read, ...change(read) };
    }
  },
});

const PLANTED = {
  "a fork of a lost parent starts clean": withRead(
    ({ isLost }) => isLost && { label: UNRESTRICTED, sharedLabel: UNRESTRICTED, isLost: false },
  ),
  "a fork leaves its end user's label behind": withRead(({ sharedLabel }) => ({
    label: sharedLabel,
  })),
  "a fork counts by itself": withRead(() => ({ originId: undefined })),
  "a sub-agent counts by itself": {
    Sessions: class extends SessionLabels {
      count(session, ...rest) {
        return super.count({ ...session, rootId: undefined }, ...rest);
      }
    },
  },
  "the flag outweighs the gateway's own call id": {
    readPast: (messages, isSubAgent, isNew) => (isNew ? "imported" : pastOf(messages, isSubAgent)),
  },
  "a damaged record passes for none": {
    wrap: (store) => ({
      put: (...given) => store.put(...given),
      async get(...given) {
        const reading = await store.get(...given);
        return reading.text?.endsWith('"rec') ? { ...reading, text: undefined } : reading;
      },
    }),
  },
};

/** The run that first catches each fault above. The search starts there, to spare the time. */
const FIRST_RUNS = [14, 56, 57, 5, 7, 6];

test.for(Object.keys(PLANTED))("the property fails if %s", SLOW, async (fault) => {
  const path = String(FIRST_RUNS[Object.keys(PLANTED).indexOf(fault)]);
  const options = { numRuns: 500, seed: 1, path, endOnFailure: true };
  const { errorInstance } = await fc.check(neverLooser(PLANTED[fault]), options);
  expect(errorInstance.message).toContain("loosened");
});

test("every end user notices that their session's shared record was made anew", async () => {
  const [stores] = folderWorld();
  const run = new Run(stores, {});
  const step = (endUser, label, past) =>
    run.gateways[0].tighten(run.nameOf("one", endUser), { label, past, worstLabel });
  await step("u1", UNRESTRICTED, "imported");
  await step("", LABELS[0], "some");
  await stores[0].remove({ kind: "sessions", owner: "alice" }, "one");
  run.restart();
  await step("u2", UNRESTRICTED, "none");
  expect(covers((await step("u1", UNRESTRICTED, "some")).label, LABELS[0])).toBe(true);
});
