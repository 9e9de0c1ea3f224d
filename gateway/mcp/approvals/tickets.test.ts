// The store is a double, so that it can go back to any moment and leave no sign of it.
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { ManualClock } from "../../../testing/manual-clock.ts";
import { SLOW } from "../../../testing/slow.ts";
import { CALENDAR } from "../../core/calendar.ts";
import { NOTHING_REVOKED } from "../../state/revocations.ts";
import { decode } from "../../state/store.ts";
import { Approvals } from "./approvals.ts";

const STORED = JSON.parse(
  readFileSync(new URL("fixtures/approvals-1.json", import.meta.url), "utf8"),
);
const valueIn = (text) => JSON.parse(text).record.value;
const ACTION = valueIn(STORED.pending).action;
const CAROL = { user: "carol", credential: "c" };

function fleet() {
  const clock = new ManualClock();
  const texts = [undefined];
  const store = {
    get: async () => ({ head: String(texts.length), stamp: "here", text: texts.at(-1) }),
    async put(_group, _id, { expectedHead, textFor }) {
      if (expectedHead !== String(texts.length)) return "conflict";
      texts.push(textFor("here"));
      return "written";
    },
    ids: async () => [STORED.key],
  };
  const start = () => new Approvals(store, clock);
  const ask = (gateway, revocations = NOTHING_REVOKED) =>
    gateway.ask(ACTION, { revision: 0, tags: [] }, revocations, 60_000);
  const use = (gateway, approval) =>
    gateway
      .use(approval, () => {})
      .then(
        () => "sent",
        ({ rule }) => rule,
      );
  return { clock, texts, store, start, ask, use };
}

test("a decision sends one call at most, wherever the store goes back to", SLOW, async () => {
  const kinds = fc.constantFrom("use", "use", "go back", "go back", "wait", "ask", "restart");
  const steps = fc.array(fc.tuple(kinds, fc.nat(2), fc.nat(3)), { maxLength: 14, size: "max" });
  let usedCount = 0;
  const property = fc.asyncProperty(steps, async (all) => {
    const { clock, texts, start, ask, use } = fleet();
    const gateways = [start(), start(), start()];
    const approval = await ask(gateways[0]);
    await gateways[0].decide(approval, "approved", CAROL);
    const uses = [];
    for (const [kind, at, amount] of all) {
      if (kind === "use") uses.push(use(gateways[at], approval));
      else if (kind === "go back") texts.push(texts[Math.min(2 + at, texts.length - 1)]);
      else if (kind === "ask") ask(gateways[at]);
      else if (kind === "restart") gateways.splice(at, 1, start())[0].close();
      await clock.advance(kind === "wait" ? 1000 : amount * 20);
    }
    await clock.advance(11_000);
    const sent = (await Promise.all(uses)).filter((end) => end === "sent");
    usedCount += sent.length;
    expect(sent.length).toBeLessThanOrEqual(1);
  });
  await fc.assert(property, { numRuns: 100 });
  expect(usedCount).toBeGreaterThan(10);
});

test("a use waits for no timer where it was decided, and is void once that gateway is gone", async () => {
  const { clock, start, ask, use } = fleet();
  const [here, there] = [start(), start()];
  const first = await ask(there);
  await here.decide(first, "approved", CAROL);
  expect(await use(here, first)).toBe("sent");

  const second = await ask(there);
  await here.decide(second, "approved", CAROL);
  here.close();
  const end = use(there, second);
  await clock.advance(11_000);
  expect(await end).toBe("approval_void");
});

test("a used approval that comes back as pending is not offered again", async () => {
  const { texts, start, ask, use } = fleet();
  const gateway = start();
  const approval = await ask(gateway);
  const pending = texts.at(-1);
  await gateway.decide(approval, "approved", CAROL);
  await use(gateway, approval);
  texts.push(pending);
  expect(await gateway.pending("acme", NOTHING_REVOKED)).toEqual([]);
  const again = await ask(gateway);
  expect(again.id).not.toBe(approval.id);
  expect(again.usedAtMs).toBeDefined();
});

test("records of version 1 open whole, and a use among the purges stays used", async () => {
  const { id, usedAtMs } = valueIn(STORED.used);
  const calendar = vi.spyOn(CALENDAR, "nowMs").mockReturnValue(usedAtMs);
  onTestFinished(() => calendar.mockRestore());
  const after = decode(STORED.revocations, "here").record;
  const before = { ...after, purges: new Map() };
  const { texts, store, start, ask } = fleet();
  const reads = vi.spyOn(store, "get");
  const gateway = start();

  for (const text of [STORED.pending, STORED.approved]) {
    texts.push(text);
    expect(await ask(gateway, before)).toEqual(valueIn(text));
    expect(reads.mock.lastCall[1]).toBe(STORED.key);
    expect((await ask(gateway, after)).id).not.toBe(id);
  }
  texts.push(STORED.used);
  expect(await gateway.fateOf("acme", id, after)).toEqual(valueIn(STORED.used));
  expect(await ask(gateway, after)).toMatchObject({ state: "pending", usedAtMs });
});
