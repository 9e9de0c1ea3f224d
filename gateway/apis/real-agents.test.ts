// @module-tag outside
// Real coding agents and Python clients against a real gateway. The engine is scripted, because no
// model that runs here could carry out their tasks.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { AGENTS } from "../../testing/agents/agents.ts";
import { INNER_URL, needAgents, runInSandbox } from "../../testing/agents/sandbox.ts";
import { workplace } from "../../testing/agents/workplace.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { answerWith, answerWithCall, refuseAsTooLong } from "../../testing/engines/scripts.ts";
import { gatewayForTest, keyOf } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const TASK = "Paint the door, as job PAINT-4711.";
const SUMMARY = "<summary>Job PAINT-4711 is nearly done. Code word: heron.</summary>";

/** Makes each call in turn. Its context is then full until the agent has had a summary written. */
function scriptModel(engine, calls) {
  engine.script("PAINT-4711", (response, { body }) => {
    const [whole, last] = [JSON.stringify(body.messages), JSON.stringify(body.messages.at(-1))];
    if (calls.length > 0 && body.tools) answerWithCall(response, calls.shift());
    else if (calls.length > 0) answerWith(response, [{ content: "A title" }]);
    else if (whole.includes("heron")) answerWith(response, [{ content: "The job is finished." }]);
    else if (/summar/i.test(last)) answerWith(response, [{ content: SUMMARY }]);
    else refuseAsTooLong(response);
  });
}

test.for(Object.keys(AGENTS))(
  "%s reads a file and an image, calls an MCP tool, edits, and compacts after an overflow",
  async (agent, context) => {
    const { cwd, run } = workplace(context, agent, "alice");
    const engine = await startFakeEngine();
    const models = modelsAt("vllm", [engine.url], { aliases: ["*"], healthIntervalMs: 2000 });
    const gateway = await gatewayForTest({ models });
    scriptModel(engine, Object.values(AGENTS[agent].calls(cwd)).flat());

    let result = await run(gateway.url, TASK, { hasMcp: true });
    // Codex ends its turn at an overflow, and compacts when the next one begins.
    if (agent === "Codex")
      result = await run(gateway.url, "Go on.", { hasMcp: true, resumes: true });
    const sent = engine.requestsWith("PAINT-4711").map(({ body }) => body.messages);
    expect(result.stdout, result.stderr).toContain("The job is finished");
    expect(readFileSync(join(cwd, "notes.txt"), "utf8")).toBe("The door is blue.\n");

    const results = JSON.stringify(sent.flat().filter(({ role }) => role === "tool"));
    expect(results).toContain("The door is red.");
    expect(results).toContain("Seven lanterns");
    expect(JSON.stringify(sent)).toContain('"url":"data:image/');
    expect(sent.flat().some(({ reasoning }) => reasoning === "The next step.")).toBe(true);
    expect(JSON.stringify(sent.at(-1))).toContain("heron");
    const outcomes = gateway.logs.filter(({ kind }) => kind).map(({ outcome }) => outcome);
    expect([...new Set(outcomes)]).toEqual(["ok", "context_length_exceeded"]);
  },
);

test.for(Object.keys(AGENTS))(
  "%s goes on after the image that it read was refused",
  async (agent, context) => {
    const { cwd, run } = workplace(context, agent);
    const engine = await startFakeEngine();
    const entry = { aliases: ["*"], images: false, healthIntervalMs: 2000 };
    const gateway = await gatewayForTest({ models: modelsAt("vllm", [engine.url], entry) });
    const calls = AGENTS[agent].calls(cwd).image;
    engine.script("PAINT-4711", (response, { body }) => {
      if (calls.length > 0 && body.tools) answerWithCall(response, calls.shift());
      else answerWith(response, [{ content: "I cannot see it." }]);
    });

    await run(gateway.url, TASK);
    expect(gateway.logs.map(({ outcome }) => outcome)).toContain("unsupported_parameter");
    const result = await run(gateway.url, "Go on without it.", { resumes: true });
    expect(result.stdout, result.stderr).toContain("I cannot see it.");
    expect(gateway.logs.map(({ degraded }) => degraded)).toContainEqual(["images"]);
  },
);

test("Codex works under a model name that it does not know", async (context) => {
  const engine = await startFakeEngine();
  const models = modelsAt("vllm", [engine.url], { healthIntervalMs: 2000 });
  const gateway = await gatewayForTest({ models });
  engine.script("PAINT-4711", (response) => answerWith(response, [{ content: "Painted." }]));
  const result = await workplace(context, "Codex").run(gateway.url, TASK, { model: "m" });
  expect(result.stdout, result.stderr).toContain("Painted.");
  // It offers OpenAI's web search unasked.
  expect(gateway.logs.findLast(({ kind }) => kind).degraded).toEqual(["tools"]);
});

const PYTHON_CASES = ["litellm", "pydantic-ai"].flatMap((client) =>
  ["chat", "responses", "messages"].map((api) => [client, api]),
);

test.for(PYTHON_CASES)(
  "%s, through %s, calls a tool, counts tokens and knows an overflow",
  async ([client, api], context) => {
    const python = join(needAgents(context), "python/bin/python");
    const engine = await startFakeEngine();
    const gateway = await gatewayForTest({
      models: modelsAt("vllm", [engine.url], { healthIntervalMs: 2000 }),
    });
    engine.intercept = ({ route, body }, response) => {
      const sent = route === "/completions" ? JSON.stringify(body) : "";
      if (sent.includes("OVERFLOW")) refuseAsTooLong(response);
      else if (sent.includes("Oslo is fine")) answerWith(response, [{ content: "Fine." }]);
      else if (sent.includes("Oslo")) answerWithCall(response, ["weather", { city: "Oslo" }]);
      return response.writableEnded;
    };

    const script = join(import.meta.dirname, "../../testing/agents/python_clients.py");
    const home = scratchFolder();
    const { status, stdout, stderr } = await runInSandbox(
      gateway.url,
      [python, script, client, api, INNER_URL, keyOf("alice")],
      { cwd: home, home, env: { LITELLM_LOCAL_MODEL_COST_MAP: "True" } },
    );
    expect(status, stderr).toBe(0);
    expect(JSON.parse(stdout.trim().split("\n").at(-1))).toEqual({
      text: "Fine.",
      promptTokens: 50,
      // The double's template, with one token for each byte.
      counted: api === "chat" ? null : 77,
      overflow: "recognised",
    });
  },
);
