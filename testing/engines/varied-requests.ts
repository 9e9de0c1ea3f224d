// Chat requests in which everything that a caller could choose can be found, and swapped, afterwards.
import fc from "fast-check";
import { chatInput } from "../../gateway/apis/conversation.ts";
import { limitsSchema } from "../../proto/config/limits.ts";
import { REASONING_EFFORTS } from "../../proto/config/reasoning-efforts.ts";

const parameters = { type: "object", properties: { query: { type: "string" } } };

export const PUBLIC_PROMPT = {
  name: "agent",
  audience: { id: "everyone", kind: "everyone" },
  partition: "agent",
  text: "You are the registered assistant. Answer briefly.",
  toolSets: [["search", "fetch"].map((name) => ({ name, description: "A tool.", parameters }))],
  efforts: ["none", "high"],
};

/** Words that real templates, or those in `MISBEHAVING`, branch on. */
const TRIGGERS = ["/no_think", "/think", "</think>", "<tool_response>", "URGENT"];
const CALLER_TEXT = new RegExp(`zz[a-y0-9]*zz|${TRIGGERS.join("|")}`, "gi");

export const hasCallerText = (text) => /zz[a-y0-9]*zz/i.test(text);

/** The new word's length is that of an id which Mistral's templates take. */
export function withOtherCallerText(json) {
  const { chat_template_kwargs, ...callers } = JSON.parse(json);
  const swapped = JSON.parse(JSON.stringify(callers).replace(CALLER_TEXT, "otherword"));
  return JSON.stringify({ ...swapped, chat_template_kwargs });
}

const word = fc.stringMatching(/^[a-y]{1,12}$/).map((letters) => `zz${letters}zz`);
const callId = fc.stringMatching(/^[0-9]{5}$/).map((digits) => `zz${digits}zz`);
const sometimes = (arbitrary, weight = 4) =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight }, arbitrary);
const text = fc
  .tuple(sometimes(fc.constantFrom(...TRIGGERS), 3), word)
  .map((parts) => parts.filter(Boolean).join(" "));

const message = (role) =>
  fc.record({ role: fc.constant(role), content: text, name: sometimes(word, 12) });
const reply = fc
  .tuple(message("assistant"), sometimes(text))
  .map(([fields, reasoning]) => ({ ...fields, reasoning }));
const toolExchange = fc.tuple(callId, word, text).map(([id, name, content]) => [
  { role: "assistant", content: "", toolCalls: [{ id, name, arguments: `{"${name}":"${id}"}` }] },
  { role: "tool", content, toolCallId: id },
]);
const one = (arbitrary) => arbitrary.map((item) => [item]);

/** Mostly what templates take, since a refused request shows nothing, and now and then any order. */
const orderlyTurns = fc
  .tuple(
    message("user"),
    fc.array(
      fc.oneof(
        { arbitrary: fc.tuple(reply, message("user")), weight: 2 },
        { arbitrary: toolExchange, weight: 2 },
        one(message("system")),
      ),
      { maxLength: 3 },
    ),
    sometimes(reply),
  )
  .map(([first, later, last]) => [first, ...later.flat(), ...(last ? [last] : [])]);
const anyTurns = fc
  .array(fc.oneof(one(message("user")), one(reply), toolExchange, one(message("system"))), {
    minLength: 1,
    maxLength: 4,
  })
  .map((parts) => parts.flat());

const system = (content) => ({ role: "system", content });
const opening = fc.oneof(
  fc.constant([]),
  one(message("system")),
  { arbitrary: fc.constant([system(PUBLIC_PROMPT.text)]), weight: 3 },
  { arbitrary: text.map((end) => [system(`${PUBLIC_PROMPT.text}\n${end}`)]), weight: 2 },
  word.map((name) => [{ ...system(PUBLIC_PROMPT.text), name }]),
);

const ownTool = fc.tuple(word, text, word).map(([name, description, key]) => ({
  name,
  description,
  parameters: { type: "object", properties: { [key]: { type: "string" } } },
}));
const [REGISTERED] = PUBLIC_PROMPT.toolSets;

export const variedRequest = fc
  .record({
    opening,
    turns: fc.oneof({ arbitrary: orderlyTurns, weight: 5 }, anyTurns),
    tools: fc.oneof(
      fc.constant([]),
      fc.constant(REGISTERED),
      one(ownTool),
      ownTool.map((tool) => [...REGISTERED, tool]),
    ),
    choice: sometimes(fc.constantFrom("none", "required", "named"), 2),
    allowsParallelToolCalls: sometimes(fc.boolean()),
    responseFormat: sometimes(
      fc.oneof(
        fc.constant({ kind: "json" }),
        ownTool.map(({ name, parameters }) => ({ kind: "schema", name, schema: parameters })),
      ),
    ),
    reasoningEffort: sometimes(fc.constantFrom(...REASONING_EFFORTS), 2),
  })
  .map(({ opening, turns, choice, ...fields }) => {
    const last = fields.tools.at(-1);
    const toolChoice = last && (choice === "named" ? { name: last.name } : choice);
    const messages = [...opening, ...turns];
    return chatInput({ ...fields, toolChoice, messages }, limitsSchema.parse({}));
  });
