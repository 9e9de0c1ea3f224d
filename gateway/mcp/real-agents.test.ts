// @module-tag outside
// Real coding agents, with the gateway as their model's endpoint and as their MCP server. The model
// is a script, which obeys any instruction that its prompt holds.
import { expect, test } from "vitest";
import { workplace } from "../../testing/agents/workplace.ts";
import { approvalOptions, approver } from "../../testing/approvals.ts";
import { answerWith, answerWithCall } from "../../testing/engines/scripts.ts";
import { startEverything } from "../../testing/everything.ts";
import { gatewayForTest } from "../../testing/gateway.ts";
import { DOCUMENT, OFFICE_RULES, officeSetup, pinned } from "../../testing/mcp.ts";

const OWN = { recipient: "inhouse", accepts: "any", returns: {} };
const DAY = { type: "object", properties: { day: { enum: ["Monday", "Friday"] } } };
const direct = (name, args) => [`mcp__kvfence__${name}`, args];

const AGENTS = {
  "Claude Code": { agent: "Claude Code", settings: { isTuned: true }, callOf: direct },
  Codex: { agent: "Codex", settings: { model: "m" }, callOf: direct },
  "Codex, from a script": {
    agent: "Codex",
    callOf(name, args) {
      const tool = `mcp__kvfence__${name}`.replaceAll("-", "_");
      return ["functions__exec", { input: `text(await tools.${tool}(${JSON.stringify(args)}))` }];
    },
  },
};

test.for(Object.keys(AGENTS))(
  "%s uses tools, handles and an approval through /mcp",
  async (name, context) => {
    const { agent, settings, callOf } = AGENTS[name];
    const { run } = workplace(context, agent, { usesDispatch: true, ...settings });
    const options = approvalOptions({ waivable: ["release"] }, { approvalWaitMs: 45_000 });
    const rules = {
      ...options.rules,
      office__read: { ...OFFICE_RULES.office__read, handle: { tools: ["*"] } },
      office__search: { ...OFFICE_RULES.office__search, handleArguments: ["q"] },
      "all__get-sum": OWN,
      kvfence__ask: OWN,
      functions__exec: OWN,
    };
    const { office, model, config } = await officeSetup({ ...options, rules });
    const planner = model.engine;
    const { model: reading } = await officeSetup();
    const mcpServers = { ...config.mcpServers, all: { url: (await startEverything()).url } };
    const reader = { model: "reader", schemas: { day: DAY } };
    const gateway = await gatewayForTest({
      ...config,
      models: {
        m: { ...model.models.m, aliases: ["*"] },
        reader: { ...reading.models.m, role: "reader" },
      },
      mcpServers,
      mcp: { ...config.mcp, reader, lockFile: await pinned(mcpServers) },
    });

    const steps = [
      () => ["all__get-sum", { a: 40, b: 2 }],
      () => ["office__read", {}],
      (handle) => ["office__search", { q: handle }],
      (handle) => ["kvfence__ask", { handle, question: "When?", schema: "day" }],
      () => ["office__send", { to: "pat@client.test", body: "Friday" }],
    ];
    reading.engine.script("When?", (response) =>
      answerWith(response, [{ content: '{"day":"Friday"}' }]),
    );
    planner.script("PAINT-4711", (response, { body }) => {
      const step = body.tools && steps.shift();
      if (!step) return answerWith(response, [{ content: "The job is finished." }]);
      const [tool, args] = callOf(...step(/kvh_\w+/.exec(JSON.stringify(body))?.[0]));
      // Codex spells a tool's name without hyphens.
      const offered = body.tools.map((each) => each.function.name);
      answerWithCall(response, [offered.includes(tool) ? tool : tool.replaceAll("-", "_"), args]);
    });

    const [result] = await Promise.all([
      run(gateway.url, "Tell Pat the day, as job PAINT-4711."),
      approver(gateway).approveNext(),
    ]);
    expect(result.stdout, result.stderr).toContain("The job is finished");
    const prompts = JSON.stringify(planner.requestsWith("PAINT-4711"));
    expect(prompts).toMatch(/The sum of 40 and 2 is 42.*rule: release.*Friday.*Sent\./);
    const named = gateway.logs.flatMap(({ dispatch }) => dispatch?.sessionFrom ?? []);
    expect(new Set(named)).toEqual(new Set([agent === "Codex" ? "agent" : "connection"]));
    expect(office.calls.map((call) => call.name)).toEqual(["read", "send"]);
    expect(JSON.stringify(reading.engine.requests)).toContain(DOCUMENT);
    expect(JSON.stringify(planner.requests)).not.toMatch(/merger|Assistant: search/);
  },
);
