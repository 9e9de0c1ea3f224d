import { expect, test } from "vitest";
import { partyIdOf, resolveDomain } from "./domain.ts";

const ALICE = { tenant: "acme", user: "alice", session: "s1", role: "planner" };
const spec = (scope, identity = {}, narrowing = {}) => ({
  scope,
  identity: { ...ALICE, ...identity },
  narrowing,
});
const domain = (...parts) => resolveDomain("secret", spec(...parts)).domain;

test.each([
  ["shared", ["role"]],
  ["tenant", ["role", "tenant"]],
  ["user", ["role", "tenant", "user"]],
  ["session", ["role", "tenant", "user", "session"]],
])("under scope %s exactly %j tell domains apart", (scope, fields) => {
  const telling = ["role", "tenant", "user", "session"].filter(
    (field) => domain(scope, { [field]: "other" }) !== domain(scope),
  );
  expect(telling).toEqual(fields);
});

test("scope request never gives the same domain twice", () => {
  expect(domain("request")).not.toBe(domain("request"));
});

test("a request that lacks a field its scope needs gets no reuse", () => {
  const scopeOf = (...parts) => resolveDomain("secret", spec(...parts)).scope;
  expect(scopeOf("user", { user: undefined })).toBe("request");
  expect(scopeOf("user", { user: undefined }, { endUsers: ["alice"] })).toBe("request");
  expect(scopeOf("session", { session: undefined })).toBe("request");
  expect(scopeOf("session", { session: undefined }, { session: "named" })).toBe("session");
});

test("field boundaries count, and so does the secret", () => {
  const named = (tenant, user) => domain("user", { tenant, user });
  expect(named("ab", "c")).toBe(named("ab", "c"));
  expect(named("ab", "c")).not.toBe(named("a", "bc"));
  expect(named("a", "\ud800")).not.toBe(named("a", "\ud801"));
  expect(resolveDomain("other", spec("user")).domain).not.toBe(domain("user"));
});

test("nothing a caller names stands in for another field", () => {
  const domains = [
    domain("session"),
    domain("session", { session: undefined }, { session: "s1" }),
    domain("session", {}, { session: "s1" }),
    domain("session", {}, { salt: "s1" }),
    domain("session", {}, { salt: "" }),
    domain("session", {}, { endUsers: ["s1"] }),
  ];
  expect(new Set(domains).size).toBe(domains.length);
});

test("end users narrow only under scope user and below; salts always do", () => {
  expect(domain("tenant", {}, { endUsers: ["x"] })).toBe(domain("tenant"));
  expect(domain("user", {}, { endUsers: ["x"] })).not.toBe(domain("user"));
  expect(domain("shared", {}, { salt: "x" })).not.toBe(domain("shared"));
});

test("a party covers the sessions and salts that its caller names, but not its end users", () => {
  const party = (narrowing) => partyIdOf("secret", spec("user", {}, narrowing));
  expect(party({ session: "a", salt: "b" })).toBe(party({}));
  expect(party({ endUsers: ["x"] })).not.toBe(party({}));
});
