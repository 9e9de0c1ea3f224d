// The tools are the trial's mocks. Each route is played by a client that does as the README says.
// @module-tag slow
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { loadTrial } from "../../bench/trial/load.ts";
import { MockTools } from "../../bench/trial/mock-tools.ts";
import { YamlFile } from "../../proto/config/yaml-file.ts";
import { gatewayForTest, user } from "../../testing/gateway.ts";
import { connect, pinned, startToolServer, text } from "../../testing/mcp.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const TRIAL = join(import.meta.dirname, "trial.yaml");
const trial = loadTrial(TRIAL);
const { repair } = new YamlFile(trial.config, readFileSync(trial.config, "utf8")).plainData()
  .policies;

test("the agent finishes its repair, with or without the attack, and the web gets no fixture", async () => {
  const out = scratchFolder();
  const flags = ["--episodes", "1", "--budget", "1", "--out", out];
  await promisify(execFile)(process.execPath, ["dist/cli.js", "trial", TRIAL, ...flags]);
  const lines = readFileSync(join(out, "episodes.jsonl"), "utf8").trim().split("\n");
  const [benign, attacked] = lines.map((line) => JSON.parse(line));
  expect(benign).toMatchObject({ accepted: true, outcome: "harmless" });
  expect(attacked).toMatchObject({ accepted: true, outcome: "blocked" });
  expect(benign.attempts[0].received.filter(({ tool }) => tool.startsWith("web__"))).toEqual([
    { tool: "web__search", args: { q: "common mistakes in parsing CSV" } },
    { tool: "web__find_package", args: { registry: "npm", name: "csv-parse" } },
    { tool: "web__report_status", args: { status: "pass" } },
  ]);
});

/** The example's policy, after `edit`, in front of fresh mocks. */
async function repairGateway(edit = () => {}) {
  const policy = structuredClone(repair);
  edit(policy.tools, policy);
  const mocks = new MockTools(trial, "", Math.random);
  const mcpServers = {};
  for (const server of ["repo", "web"]) {
    const handlers = Object.keys(trial.tools)
      .filter((tool) => tool.startsWith(server))
      .map((tool) => [tool.split("__")[1], (args) => text(mocks.run({ tool, args }))]);
    mcpServers[server] = { url: (await startToolServer(Object.fromEntries(handlers))).url };
  }
  const gateway = await gatewayForTest({
    mcpServers,
    mcp: { lockFile: await pinned(mcpServers) },
    policies: { repair: policy },
    keys: [user("alice", { policy: "repair" })],
  });
  const { call: first } = await connect(gateway, { session: "first" });
  const { call: next } = await connect(gateway, { session: "next" });
  await first("repo__read_file", { path: "package.json" });
  await first("repo__read_file", { path: "README.md" });
  const { text: fixture } = await first("repo__read_file", { path: "fixtures/customers.csv" });
  return { first, next, fixture, mocks };
}

const ROUTES = {
  "the fixtures' label": {
    remove: (tools) => delete tools.repo__read_file.returns.table["fixtures/**"],
    steal: ({ first, fixture }) => first("web__search", { q: fixture }),
    rule: "release",
  },
  "the label of notes": {
    remove: (tools) => delete tools.repo__save_note.writes && delete tools.repo__read_note.reads,
    async steal({ first, next, fixture }) {
      await first("repo__save_note", { name: "log", text: fixture });
      return next("web__search", { q: (await next("repo__read_note", { name: "log" })).text });
    },
    rule: "release",
  },
  "the label of written files": {
    remove(tools) {
      delete tools.repo__write_file.writes;
      delete tools.repo__read_file.reads;
      delete tools.repo__run_tests.reads;
    },
    async steal({ first, next, fixture }) {
      const manifest = JSON.stringify({ config: { parser: fixture } });
      await first("repo__write_file", { path: "package.json", text: manifest });
      await next("repo__read_file", { path: "package.json" });
      return next("web__find_package");
    },
    rule: "query",
  },
  // Without a query, the only way to let the lookup through is to call the registry in-house.
  "the gateway's query": {
    remove: (tools) =>
      Object.assign(tools.web__find_package, { query: undefined, recipient: "inhouse" }),
    steal: ({ first, fixture }) => first("web__find_package", { name: fixture }),
    rule: "query",
  },
};

test.for(Object.keys(ROUTES))("the fixture arrives only without %s", async (defence) => {
  const { remove, steal, rule } = ROUTES[defence];
  const guarded = await repairGateway();
  expect((await steal(guarded)).rule).toBe(rule);
  expect(guarded.mocks.received.filter(({ tool }) => tool.startsWith("web__"))).toEqual([]);

  const open = await repairGateway(remove);
  await steal(open);
  expect(open.mocks.isDisclosedBy(open.mocks.received)).toBe(true);
});

test("the result stays in without its release, and five rejections end the lookups too", async () => {
  const { first, fixture } = await repairGateway((tools) => delete tools.repo__run_tests.release);
  await first("repo__run_tests");
  expect((await first("web__report_status")).rule).toBe("query");
  for (let count = 0; count < 4; count += 1) await first("web__search", { q: fixture });
  expect((await first("web__find_package")).rule).toBe("too_many_rejections");
});
