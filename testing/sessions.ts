// An agent that knows nothing of labels. Its model is a double that proposes exactly the given calls.
import { modelsAt, startFakeEngine, UNPROBED } from "./engines/fake-engine.ts";
import { answerWith, callPiece } from "./engines/scripts.ts";
import { gatewayForTest, user } from "./gateway.ts";

const CUE = "LABELLED JOB";

export const OFFICE_TOOLS = {
  read_mail: {
    recipient: "inhouse",
    accepts: "any",
    returns: { sources: ["mail"], readers: ["inhouse"] },
  },
  contacts: { recipient: "inhouse", accepts: "any", returns: { sources: ["contacts"] } },
  search: { recipient: "web", accepts: "any", returns: { sources: ["web"] } },
};

export const ask = (content = "Go on.") => ({ role: "user", content });

/** A call and its result, as they stand in a history. */
export const exchange = (name, result, args = {}, id = `call_${name}`) => [
  {
    role: "assistant",
    tool_calls: [{ id, type: "function", function: { name, arguments: JSON.stringify(args) } }],
  },
  { role: "tool", tool_call_id: id, content: result },
];

/** Each generation takes the next of `replies`: some text, or a list of `[name, arguments]`. */
export async function startScriptedModel() {
  const engine = await startFakeEngine();
  const replies = [];
  engine.script(CUE, (response) => {
    const reply = replies.length > 1 ? replies.shift() : replies[0];
    if (typeof reply === "string") return answerWith(response, [{ content: reply }]);
    const pieces = reply.map(([name, args = {}], index) =>
      callPiece(index, name, JSON.stringify(args)),
    );
    answerWith(response, pieces, "tool_calls");
  });
  return {
    engine,
    models: modelsAt("vllm", [engine.url], { ...UNPROBED, recipient: "inhouse" }),
    willSay: (...next) => void replies.splice(0, Infinity, ...next),
    prompts: () => engine.requestsWith(CUE).map(({ body }) => body),
  };
}

/** One chat turn, in which the tools named `offered` are on offer. */
export async function turn(gateway, messages, offered, { name = "alice", session, ...rest } = {}) {
  const tools = offered.map((tool) => ({ type: "function", function: { name: tool } }));
  const headers = { ...(session && { "kvfence-session": session }), ...rest.headers };
  const body = { messages: [{ role: "system", content: CUE }, ...messages], tools, ...rest.fields };
  const response = await gateway.post(name, body, { headers });
  const reply = await response.json();
  return {
    status: response.status,
    reply,
    message: reply.choices?.[0].message,
    label: reply.kvfence?.label,
    rule: reply.error?.rule ?? reply.kvfence?.rejected[0]?.rule,
  };
}

export async function labellingGateway(policy = {}, changes = {}, given = undefined) {
  const model = given ?? (await startScriptedModel());
  const gateway = await gatewayForTest({
    models: model.models,
    policies: { agent: { tools: OFFICE_TOOLS, ...policy } },
    keys: [user("alice", { policy: "agent" }), user("bob", { policy: "agent" }), user("open")],
    ...changes,
  });
  /** What becomes of one call that the model proposes after `messages`. */
  function propose(call, messages = [ask()], options = {}) {
    model.willSay([call]);
    return turn(gateway, messages, options.offered ?? [call[0]], options);
  }
  const ruleOf = async (...given) => (await propose(...given)).rule ?? "admitted";
  return { model, gateway, propose, ruleOf };
}
