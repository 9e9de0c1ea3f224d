import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gatewayForTest } from "../../testing/gateway.ts";
import { connect, DOCUMENT, officeGateway, text } from "../../testing/mcp.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { ask, exchange, turn } from "../../testing/sessions.ts";
import { SLOW } from "../../testing/slow.ts";

const INHOUSE = { recipient: "inhouse", accepts: "any" };
const WEB = { recipient: "web", accepts: "any", returns: {} };
const STATUS = { tool: "office__run" };
const RULES = {
  office__manifest: { ...INHOUSE, returns: { sources: ["manifest"] } },
  office__run: {
    ...INHOUSE,
    returns: { sources: ["tests"], readers: ["inhouse"] },
    release: { to: "web", schema: { enum: ["pass", "fail"] } },
  },
  office__report: { ...WEB, query: { arguments: { status: STATUS }, uses: 2 } },
  office__tell: { ...WEB, recipient: "vendor", query: { arguments: { status: STATUS } } },
  office__find: {
    ...WEB,
    query: { arguments: { from: "npm", name: { tool: "office__manifest", path: "needs.name" } } },
  },
  local_find: { ...WEB, query: { arguments: {} } },
};

async function repairGateway(changes) {
  const state = scratchFolder();
  const done = () => text("Done.");
  const tools = {
    read: () => text(DOCUMENT),
    manifest: ({ name }) => text(JSON.stringify({ needs: { name } })),
    run: ({ says }) => text(says),
    ...{ search: done, report: done, tell: done, find: done },
  };
  const setup = await officeGateway({ state, tools, rules: RULES, ...changes });
  const sentTo = (tool) =>
    setup.office.calls.filter(({ name }) => name === tool).map(({ args }) => args);
  return { ...setup, ...(await setup.open({ session: "a" })), state, sentTo };
}

test("a released result goes to its recipient alone, and the session stays private", async () => {
  const { call, open, sentTo } = await repairGateway();
  expect((await call("office__report")).rule).toBe("query");
  await call("office__run", { says: "pass" });
  await call("office__run", { says: "fail\n" });

  expect((await call("office__report", { status: "pass" })).rule).toBe("query");
  expect((await call("office__tell")).rule).toBe("query");
  expect((await (await open({ session: "b" })).call("office__report")).rule).toBe("query");
  expect((await call("office__report")).text).toBe("Done.");
  expect((await call("office__search", { q: "fail" })).rule).toBe("release");

  await call("office__run", { says: DOCUMENT });
  expect((await call("office__report")).rule).toBe("query");
  expect(sentTo("report")).toEqual([{ status: "fail" }]);
  expect(sentTo("tell")).toEqual([]);
});

test("a query takes only what was fetched before the planner saw private text", async () => {
  const { call, client, sentTo } = await repairGateway();
  await call("office__manifest", { name: "left-pad" });
  await call("office__read");
  await call("office__manifest", { name: "merger-on-friday" });
  expect((await call("office__find", { name: "merger" })).rule).toBe("query");
  await call("office__find");
  expect(sentTo("find")).toEqual([{ from: "npm", name: "left-pad" }]);
  const { tools } = await client.listTools();
  expect(tools.find(({ name }) => name === "office__find").inputSchema.properties).toEqual({});
});

test("a result that comes after the session has turned private is not public", async () => {
  const later = [];
  const { call } = await repairGateway({
    tools: {
      read: () => text(DOCUMENT),
      find: () => text("Done."),
      manifest: async () => {
        await later.pop()();
        return text('{"needs":{"name":"merger"}}');
      },
    },
  });
  later.push(() => call("office__read"));
  expect((await call("office__manifest")).text).toContain("merger");
  expect((await call("office__find")).rule).toBe("query");
});

test(
  "uses are counted across gateways, and only once the label excludes the recipient",
  SLOW,
  async () => {
    const { call, config, sentTo, open } = await repairGateway();
    const other = await connect(await gatewayForTest(config), { session: "a" });
    await call("office__manifest", { name: "left-pad" });
    for (let count = 0; count < 4; count += 1) await call("office__find");
    await call("office__run", { says: "pass" });
    await Promise.all([call, other.call, call, other.call].map((each) => each("office__report")));
    expect(sentTo("report")).toHaveLength(2);
    expect((await other.call("office__report")).rule).toBe("query_uses");
    await call("office__find");
    expect(sentTo("find")).toHaveLength(5);

    // A connection that names no session cannot start the count again.
    const unnamed = await open();
    await unnamed.call("office__run", { says: "pass" });
    expect((await unnamed.call("office__report")).rule).toBe("query_uses");
  },
);

test.each([
  ["sessions", "damaged", "query_uses"],
  ["sessions", "deleted", "query_uses"],
  ["fields", "damaged", "query"],
  ["fields", "restored", "query"],
])("nothing is released once the record of %s is %s", async (kind, fate, rule) => {
  const { call, state } = await repairGateway();
  await call("office__run", { says: "pass" });
  expect((await call("office__report")).rule).toBeUndefined();
  const files = readdirSync(state, { recursive: true })
    .filter((path) => path.includes(kind) && path.endsWith(".json"))
    .map((path) => join(state, path));
  for (const file of files) {
    const copy = join(scratchFolder(), "copy");
    cpSync(file, copy);
    rmSync(file);
    if (fate === "damaged") writeFileSync(file, "{");
    if (fate === "restored") cpSync(copy, file);
  }
  expect((await call("office__report")).rule).toBe(rule);
});

test(
  "a retraction voids both rules, even for a result that no session has seen",
  SLOW,
  async () => {
    const handle = { tools: ["kvfence__excerpt"] };
    const { call, gateway, sentTo } = await repairGateway({
      rules: {
        ...RULES,
        office__run: { ...RULES.office__run, handle },
        office__manifest: { ...RULES.office__manifest, handle },
      },
    });
    await call("office__manifest", { name: "left-pad" });
    await call("office__run", { says: "pass" });
    await call("office__find");
    expect(sentTo("find")).toHaveLength(1);
    await gateway.admin("retract", { tenant: "acme", source: "tests" });
    expect((await call("office__report")).rule).toBe("query");
    await gateway.admin("retract", { tenant: "acme", source: "manifest" });
    expect((await call("office__find")).rule).toBe("retracted");
  },
);

test("a purge takes fields out of the store, even one that was on its way", async () => {
  const purge = () => gateway.admin("purge", { tenant: "acme", user: "alice" });
  async function manifest({ name, isPurgedMeanwhile }) {
    if (isPurgedMeanwhile) await purge();
    return text(JSON.stringify({ needs: { name } }));
  }
  const { call, gateway, state } = await repairGateway({ tools: { manifest } });
  const stored = () =>
    readdirSync(state, { recursive: true })
      .filter((path) => path.endsWith(".json"))
      .map((path) => readFileSync(join(state, path), "utf8"))
      .join();
  await call("office__manifest", { name: "left-pad" });
  expect(stored()).toContain("left-pad");
  await purge();
  expect(stored()).not.toContain("left-pad");
  await call("office__manifest", { name: "left-pad", isPurgedMeanwhile: true });
  expect(stored()).not.toContain("left-pad");
});

test("a model may propose a query only bare and for dispatch, and its history fills nothing", async () => {
  const { gateway, model, call } = await repairGateway();
  const history = [ask(), ...exchange("office__run", "pass")];
  async function ruleOf(...proposed) {
    model.willSay([proposed]);
    return (await turn(gateway, history, [proposed[0]], { session: "a" })).rule;
  }
  expect(await ruleOf("office__report", { status: "pass" })).toBe("query");
  expect(await ruleOf("local_find")).toBe("query");
  expect(await ruleOf("office__report")).toBeUndefined();
  expect((await call("office__report")).rule).toBe("query");
});

test("a policy that only observes logs what it would have stopped", async () => {
  const { call, dispatches, sentTo } = await repairGateway({ policy: { flowMode: "observe" } });
  await call("office__run", { says: "pass" });
  for (const args of [{}, {}, {}, { status: "own" }]) await call("office__report", args);
  expect(sentTo("report").map(({ status }) => status)).toEqual(["pass", "pass", "pass", "own"]);
  await expect
    .poll(() => dispatches().flatMap(({ observed }) => observed ?? []))
    .toEqual(["query_uses", "query"]);
});
