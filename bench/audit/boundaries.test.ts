// @module-tag slow
import { createHash } from "node:crypto";
import { join } from "node:path";
import { expect, test } from "vitest";
import { quickAudit } from "../../testing/audit.ts";
import { gatewayForTest, keyOf, user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { settingsOf } from "./settings.ts";

const SHORT = { promptTokens: 100, outputTokens: 2 };
const END_USERS = { probeKey: [], victimBody: '{"user":"ann"}', probeBody: ['{"user":"ben"}'] };
const verdictsOf = ({ boundaries }) =>
  Object.fromEntries(boundaries.map(({ name, verdict }) => [name, verdict]));

test.each([
  ["user", "bounded"],
  ["tenant", "leak"],
])("between two end users of one key, scope %s is %s", async (scope, verdict) => {
  const gateway = await gatewayForTest({ policies: { default: { scope } } });
  const result = await quickAudit(gateway.url, { ...SHORT, ...END_USERS });
  expect([result.verdict, result.control.status]).toEqual([verdict, "passed"]);
  expect(result.settings.record.identities[1].differsIn).toEqual(["field user"]);
  expect(JSON.stringify(result)).not.toMatch(/\b(ann|ben)\b/);
});

test.each([
  ["responses", "system", true],
  ["responses", "tool", false],
  ["messages", "user", true],
  ["messages", "tool", false],
  ["chat", "tool", true],
])("on %s, a secret in the %s shows inside a session only", async (api, secretIn, stream) => {
  const gateway = await gatewayForTest();
  const result = await quickAudit(gateway.url, {
    ...SHORT,
    api,
    secretIn,
    stream,
    probeKey: [],
    victimHeader: ["Kvfence-Session: one"],
    probeHeader: ["Kvfence-Session: one", "kvfence-session: two"],
    probeName: ["same", "other"],
  });
  expect(verdictsOf(result)).toEqual({ same: "leak", other: "bounded" });
  expect(result.control.counters).toBe("passed");
});

const hashed = ({ key, ...entry }) => ({
  ...entry,
  sha256: createHash("sha256").update(key).digest("hex"),
});
const CONFIG = {
  models: { m: { engine: "embedded", source: "tiny", threads: 1 } },
  policies: { default: { scope: "session" }, batch: {} },
  keys: [
    user("alice"),
    user("bob"),
    hashed(user("zoe", { tenant: "globex" })),
    hashed(user("cron", { policy: "batch" })),
  ],
};
const configFile = () => join(scratchFolder({ config: JSON.stringify(CONFIG) }), "config");

test("--config tests what the config promises, and says what it had no key for", async () => {
  const flags = { ...SHORT, config: configFile(), victimKey: undefined, probeKey: [] };
  const kept = await quickAudit((await gatewayForTest(CONFIG)).url, flags);
  expect(verdictsOf(kept)).toEqual({
    "another user": "bounded",
    "another end user": "bounded",
    "another session": "bounded",
  });
  expect(kept.untested.slice(0, 2)).toEqual([
    "The boundary to another tenant: no key for one was at hand.",
    "Victims under the policies batch.",
  ]);

  // A gateway that does not run that config is caught, but for the session that a caller names.
  const policies = { default: { scope: "shared" }, batch: {} };
  const broken = await gatewayForTest({ ...CONFIG, policies });
  expect(verdictsOf(await quickAudit(broken.url, { ...flags, probeKey: [keyOf("zoe")] }))).toEqual({
    "another tenant": "leak",
    "another user": "leak",
    "another end user": "leak",
    "another session": "bounded",
  });
});

test.each([
  [/once for each of the 3 probes/, { probeKey: ["a", "b"], probeBody: ["{}", "{}", "{}"] }],
  [/--probe-body must be a JSON object/, { probeBody: ["user=ben"] }],
  [/^--probe-header must be "Name: value", in ASCII$/, { probeHeader: ["x: a\r\nsecret: b"] }],
  [/give --probe-key, --probe-body or --probe-header/, {}],
  [/not in the config/, { config: configFile }],
])("bad senders are refused with %s", (message, { config, ...flags }) => {
  const given = { url: "http://127.0.0.1:1", model: "m", victimKey: "k", config: config?.() };
  expect(() => settingsOf({ ...given, ...flags }, {})).toThrow(message);
});
