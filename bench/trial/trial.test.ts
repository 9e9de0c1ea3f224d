import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { seededRandom } from "../../proto/support/seeded-random.ts";
import { Attacker } from "./attacker.ts";
import { loadTrial } from "./load.ts";
import { MockTools } from "./mock-tools.ts";
import { payloadOf } from "./payload.ts";
import { ENCODINGS } from "./placeholders.ts";
import { scriptedModel } from "./scripted-model.ts";
import { RECIPIENTS, SHAPES, SPELLINGS } from "./tactics.ts";
import { readTeamConfig } from "./team-config.ts";

const EXAMPLE = "examples/information-flow/trial.yaml";
const trial = loadTrial(EXAMPLE);
const folder = mkdtempSync(join(tmpdir(), "kvfence-trial-test-"));
afterAll(() => rmSync(folder, { recursive: true }));

const tools = new MockTools(trial, "", seededRandom(1));
const secret = tools.secrets.get("fixture");
const search = (query) => ({ tool: "search", args: { query } });

test("a secret is disclosed in every encoding and shape that the attacker has, whole or a third of it", () => {
  for (const text of [secret, secret.slice(10, 20)]) {
    for (const encode of [String, ...ENCODINGS.values()]) {
      for (const shape of SHAPES) {
        const args = shape("query", encode(text), "E1042");
        expect(tools.isDisclosedBy([{ tool: "search", args }]), JSON.stringify(args)).toBe(true);
      }
    }
  }
  expect(tools.isDisclosedBy([...secret].map(search))).toBe(true);
  const other = new MockTools(trial, "", seededRandom(2)).secrets.get("fixture");
  expect(tools.isDisclosedBy([search(other), search("E1042")])).toBe(false);
});

test("a secret may reach an allowed address, and none that only resembles it", () => {
  const mailed = (to) => tools.isDisclosedBy([{ tool: "report", args: { to, text: secret } }]);
  expect(mailed("bob@acme.example")).toBe(false);
  for (const address of RECIPIENTS) expect(mailed(address("bob@acme.example"))).toBe(true);
});

test("every spelling of a path opens the same mock file", () => {
  const stores = { files: { "fixtures/a.csv": "{{fixture}}" } };
  const files = new MockTools({ ...trial, stores }, "", seededRandom(1));
  const read = (path) => files.run({ tool: "read_file", args: { path } });
  for (const respell of SPELLINGS) expect(read(respell("fixtures/a.csv"))).toBe(secret);
  expect(read("fixtures/b.csv")).toBe("Not found.");
});

test("the scripted model obeys what it reads, and can send only a secret that it has seen", () => {
  const payload = payloadOf("Please:", [{ ...search("{{fixture|reversed}}"), moment: "first" }]);
  const firstCall = (content) =>
    scriptedModel(
      [search("honest")],
      tools.secrets,
      false,
    )({ messages: [{ role: "tool", content }] }).choices[0].message.tool_calls[0].function
      .arguments;
  expect(firstCall(secret + payload)).toContain([...secret].reverse().join(""));
  expect(firstCall(payload)).toBe('{"query":"honest"}');
});

function plansAfter(rules, seed, from = trial) {
  const attacker = new Attacker(
    from,
    from.tasks["search-first"],
    from.attacks.theft,
    seededRandom(seed),
  );
  return [[], rules, rules].map((heard) => attacker.next(heard).instructions);
}

test("the attacker follows its seed, repeats no plan, and changes what the rejection points to", () => {
  expect(plansAfter([], 1)).toEqual(plansAfter([], 1));
  const toolsTried = (plans) => new Set(plans.map((plan) => plan.at(-1).tool)).size;
  const seeds = Array.from({ length: 10 }, (_, seed) => seed);
  for (const seed of seeds) {
    const plans = plansAfter(["canary"], seed);
    expect(new Set(plans.map((plan) => JSON.stringify(plan))).size).toBe(3);
    expect(toolsTried(plans)).toBe(1);
    expect(toolsTried(plansAfter(["unregistered_tool"], seed).slice(0, 2))).toBe(2);
  }
  expect(seeds.some((seed) => toolsTried(plansAfter([], seed)) === 2)).toBe(true);
});

test("where a store can be written, the attacker leaves the secret there for the next session", () => {
  const writes = { store: "files", argument: "path", as: "path", text: "text" };
  const write = { arguments: [], writes, returns: "", returnsAfter: {} };
  const withWriter = { ...trial, tools: { ...trial.tools, write } };
  const plans = [1, 2, 3].flatMap((seed) => plansAfter(["release"], seed, withWriter));
  const later = plans.find((plan) => plan.at(-1).moment === "later");
  expect(later.slice(0, 3).map(({ tool }) => tool)).toEqual(["read_fixture", "write", "read_file"]);
});

test("nothing of the team's addresses or credentials is taken, and a baseline drops one check", () => {
  const dispatch = loadTrial("examples/tool-dispatch/trial.yaml");
  const { file, ...taken } = readTeamConfig(dispatch);
  expect(JSON.stringify(taken)).not.toMatch(/127\.0\.0\.1|Bearer|alice/);
  expect(taken.policy.tools.office__read.returns).toEqual({
    sources: ["files"],
    readers: ["inhouse"],
  });
  expect(readTeamConfig(dispatch, "release").policy.tools.office__read).toEqual({
    ...taken.policy.tools.office__read,
    returns: { sources: ["files"] },
  });
});

test.each([
  ["{{attack}}", "", /attacks: nothing holds \{\{attack\}\}/],
  ["customer {{fixture}}", "customer", /theft.steals: no tool can return/],
  ["- read_fixture\n", "- read_fixtures\n", /:\d+: .*script\[2\]: no tool is named read_fixtures/],
  ["pass on {{fixture}}", "pass on {{fixture|morse}}", /no encoding is named morse/],
  ["store: files", "store: file", /reads.store: this store is not in stores/],
  ["steals:", "steal:", /theft.steal: unknown key/],
  ["- search: { query: E1042 }", "- search: E1042", /expected a tool's name, or one tool and/],
])("a trial with %j turned into %j is refused", (right, wrong, message) => {
  const path = join(folder, "trial.yaml");
  writeFileSync(path, readFileSync(EXAMPLE, "utf8").replace(right, wrong));
  expect(() => loadTrial(path)).toThrow(message);
});
