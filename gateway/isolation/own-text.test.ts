import { pino } from "pino";
import { expect, test } from "vitest";
import { tagOf } from "../../kvcache/purge.ts";
import { configOf, SECRET, say, user } from "../../testing/gateway.ts";
import { Keyring } from "../identity/keyring.ts";
import { applyPolicy } from "../pipeline/policy.ts";
import { reachOf } from "../server/admin/purge-reach.ts";
import { newGeneration, withPurge } from "../state/revocations.ts";
import { JobFactory } from "./job.ts";
import { PublicPrompts } from "./public-prompts.ts";

const RECORD = newGeneration([], false);
const jobs = new JobFactory(SECRET, new PublicPrompts(SECRET, []));
const offer = { name: "m", model: { task: "generate", engine: { lacks: () => ({}) } } };

function callerOf(scope, name = "alice", fields = {}, policy = {}) {
  const policies = { p: { scope, padding: { ttftMs: 50 }, ...policy } };
  const keys = [user(name, { policy: "p" })];
  const [caller] = new Keyring(configOf({ policies, keys }), pino({ enabled: false })).roster;
  return { ...caller, identity: { ...caller.identity, ...fields } };
}

function jobOf(caller, narrowing = {}, facts = {}) {
  const input = { kind: "chat", messages: say("hi"), tools: [] };
  const asked = { model: "m", input, sampling: {}, stop: [], narrowing, extraFields: {} };
  const { request } = applyPolicy(asked, caller, offer, new Set());
  return jobs.create(request, caller, { revocations: RECORD, isLabelled: false, ...facts });
}

test.for(["shared", "tenant"])("a job of scope %s narrows to where scope user puts it", (scope) => {
  const cases = [
    [{}],
    [{ salt: "s" }],
    [{ endUsers: ["eve"] }],
    [{ salt: "s", cacheKeys: { prompt_cache_key: "k" } }],
    [{}, { session: "one" }],
  ];
  const domains = cases.map((each) => {
    const narrowed = jobOf(callerOf(scope), ...each).withOwnTextOnly();
    const wanted = jobOf(callerOf("user"), ...each);
    expect(narrowed.spec).toEqual(wanted.spec);
    expect(narrowed.resolved).toEqual(wanted.resolved);
    expect(narrowed.withSeed(1).withInput(wanted.request.input).resolved).toEqual(wanted.resolved);
    expect(
      jobOf(callerOf(scope), ...each)
        .withSeed(1)
        .withOwnTextOnly().spec,
    ).toEqual(wanted.spec);
    return narrowed.resolved.domain;
  });
  domains.push(jobOf(callerOf(scope, "bob")).withOwnTextOnly().resolved.domain);
  expect(new Set(domains).size).toBe(cases.length + 1);
});

test("a key with no user gets no reuse, and narrowing never widens a job", () => {
  const nameless = jobOf(callerOf("tenant", "alice", { user: undefined }));
  expect(nameless.withOwnTextOnly().resolved.scope).toBe("request");
  for (const job of [
    jobOf(callerOf("user")),
    jobOf(callerOf("session"), {}, { session: "one" }),
    jobOf(callerOf("tenant")).withoutReuse(),
    jobOf(callerOf("tenant"), {}, { revocations: undefined }),
  ]) {
    expect(job.withOwnTextOnly()).toBe(job);
  }
});

test.for([
  [{}, {}, {}],
  [{ user: "alice" }, {}, {}],
  [{ endUser: "eve" }, {}, {}],
  [{ endUser: "eve" }, {}, { endUsers: "ignore" }],
  [{ user: "alice", session: "bound" }, { session: "bound" }, {}],
])("a purge of %j reaches a narrowed job of %j under %j", ([target, identity, policy]) => {
  const caller = callerOf("tenant", "alice", identity, policy);
  const tags = reachOf({ tenant: "acme", ...target }, [caller]).map(tagOf);
  const domainIn = (revocations) =>
    jobOf(caller, { endUsers: ["eve"] }, { revocations }).withOwnTextOnly().resolved.domain;
  expect(domainIn(withPurge(RECORD, "acme", tags))).not.toBe(domainIn(RECORD));
  expect(domainIn(withPurge(RECORD, "acme", [tagOf({ user: "bob" })]))).toBe(domainIn(RECORD));
});
