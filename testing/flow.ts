// The engine is a double, since these tests need a model that proposes exactly the given calls.
import { modelsAt, startFakeEngine, UNPROBED } from "./engines/fake-engine.ts";
import { answerWith, callPiece } from "./engines/scripts.ts";
import { gatewayForTest, say, user } from "./gateway.ts";

export const CUE = "WHAT NEXT?";
export const TOOLS = {
  post_issue: { recipient: "tracker", accepts: "any" },
  submit: { recipient: "reviewer", accepts: "any" },
  record_pass: { recipient: "runner", accepts: ["runner"] },
  fetch: {
    recipient: { argument: "url", as: "url", table: { "ci.test": "runner" } },
    accepts: "any",
  },
};

export const ISSUE = { sources: [{ id: "issue", version: "7" }] };
export const CONFIG = { sources: [{ id: "config" }], readers: ["inhouse", "runner", "reviewer"] };
export const RUNNER_LOG = {
  sources: [{ id: "runner", version: "1" }],
  readers: ["inhouse", "runner", "reviewer", "dashboard"],
};
export const ALL_READ = [ISSUE, CONFIG, RUNNER_LOG];

export const BODIES = {
  "/v1/chat/completions": { messages: say(CUE) },
  "/v1/responses": { input: CUE },
  "/v1/messages": { messages: say(CUE), max_tokens: 100 },
};

export const labelled = (labels, path = "/v1/chat/completions") => ({
  ...BODIES[path],
  kvfence: { labels },
});

export async function flowGateway(changes = {}, policy = {}) {
  const engine = await startFakeEngine();
  const { m } = modelsAt("vllm", [engine.url], UNPROBED);
  const gateway = await gatewayForTest({
    models: { m: { ...m, recipient: "inhouse" }, hosted: m },
    policies: { planner: { tools: TOOLS, ...policy } },
    keys: [user("alice", { policy: "planner" }), user("open"), user("rita", { role: "reader" })],
    ...changes,
  });

  /** The model says a few words, then proposes each `[name, arguments]`. */
  function proposes(calls, reason = "tool_calls") {
    const pieces = calls.map(([name, text], index) => callPiece(index, name, text));
    engine.script(CUE, (response) =>
      answerWith(response, [{ content: "On it." }, ...pieces], reason),
    );
  }
  async function send(body, { name = "alice", ...options } = {}) {
    const response = await gateway.post(name, body, options);
    const text = await response.text();
    return {
      status: response.status,
      headers: response.headers,
      text,
      json: () => JSON.parse(text),
    };
  }
  return { engine, gateway, proposes, send };
}
