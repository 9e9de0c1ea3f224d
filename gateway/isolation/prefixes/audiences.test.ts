import { expect, test } from "vitest";
import { tagOf } from "../../../kvcache/purge.ts";
import { configOf, SECRET, user } from "../../../testing/gateway.ts";
import { withModelRole } from "../../identity/caller.ts";
import { Roster } from "../../identity/roster.ts";
import { newGeneration, withPurge } from "../../state/revocations.ts";
import { keyAudience } from "./audiences.ts";

const revocations = newGeneration([], false);
const policies = { bound: { scope: "session" }, team: { scope: "tenant" } };
const callerOf = (entry) => Roster.of(configOf({ policies, keys: [entry] })).admitted[0];
const idOf = (caller, record = revocations) => keyAudience(SECRET, caller, record).id;

test("callers who cannot name each other's domains, or are two holders, have two audiences", () => {
  const callers = [
    user("alice"),
    user("alice", { tenant: "globex" }),
    user("alice", { role: "judge" }),
    ...["one", "two"].map((session) => user("alice", { policy: "bound", session })),
    ...["alice", "bob"].map((name) => user(name, { policy: "team" })),
    ...["one", "two"].map((name) => user(name, { policy: "team", user: undefined })),
  ].map(callerOf);
  callers.push(withModelRole(callers[0], "judge"));
  expect(new Set(callers.map((caller) => idOf(caller))).size).toBe(callers.length);
});

test("a key with no user passes its audience to the next key of its name", () => {
  const named = (key) => callerOf(user(key, { policy: "team", user: undefined, name: "app" }));
  expect(idOf(named("old"))).toBe(idOf(named("new")));
});

test.each([
  [{}, true],
  [{ user: "alice" }, true],
  [{ user: "bob" }, false],
  [{ user: "alice", endUser: "u1" }, false],
  [{ user: "alice", session: "s1" }, false],
])("whether a purge of %j gives a new audience is %s", (pattern, isNew) => {
  const alice = callerOf(user("alice"));
  expect(idOf(alice, withPurge(revocations, "acme", [tagOf(pattern)])) !== idOf(alice)).toBe(isNew);
});
