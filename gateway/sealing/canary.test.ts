import fc from "fast-check";
import { expect, test } from "vitest";
import { markerOf } from "../../kvcache/marker.ts";
import { renderBody } from "../../testing/engines/fake-engine.ts";
import { TEMPLATES } from "../../testing/engines/templates.ts";
import { chatBody } from "../engines/http/request-body.ts";
import { runCanary } from "./canary.ts";
import { planFor } from "./plan.ts";
import { seal } from "./seal.ts";

const PUBLIC_TOOLS = [{ name: "registered_tool" }];
const PROMPT = { text: "The registered text.", toolSets: [PUBLIC_TOOLS] };
const KEYS = { secret: "secret", domain: "domain" };
const MARKER = markerOf(KEYS.secret, ["domain", KEYS.domain]);

/** An engine with this template, and what the gateway would do with requests to it. */
async function engineWith(template, hasSalt, templateArguments = {}) {
  function render(input) {
    try {
      return renderBody(
        TEMPLATES[template],
        chatBody({ engine: "vllm", templateArguments }, input),
      );
    } catch {
      return undefined;
    }
  }
  const canary = await runCanary(async (input) => render(input), {
    needsEverySlot: !hasSalt,
    hasPublicTools: true,
  });
  function plan(input, report = canary) {
    const isMatch =
      input.messages[0].role === "system" && input.messages[0].content.startsWith(PROMPT.text);
    return planFor(input, isMatch ? PROMPT : undefined, {
      needsMarkerFirst: !hasSalt,
      canSharePublic: true,
      canary: report,
    });
  }
  return { render, plan };
}

const message = (role, content = "text") => ({ role, content });
const chat = (roles, fields = {}) => ({
  kind: "chat",
  messages: roles.map((role, index) =>
    message(role, index === 0 && role === "system" ? PROMPT.text : "text"),
  ),
  tools: [],
  ...fields,
});
const SINGLE = ["system", "user"];
const REQUESTS = {
  single: chat(SINGLE),
  history: chat([...SINGLE, "assistant", "user"]),
  noSystem: chat(["user"]),
  laterSystem: chat([...SINGLE, "system"]),
  privateTools: chat(SINGLE, { tools: [{ name: "mine" }] }),
  publicTools: chat(SINGLE, { tools: PUBLIC_TOOLS }),
  format: chat(SINGLE, { responseFormat: { kind: "json" } }),
  effort: chat(SINGLE, { reasoningEffort: "high" }),
};

test.each([
  ["plain", "history", "public", "public"],
  ["plain", "privateTools", "public", "public"],
  ["plain", "effort", "public", "public"],
  ["plain", "noSystem", "salt", "userStart"],
  ["toolsFirst", "history", "public", "public"],
  ["toolsFirst", "publicTools", "public", "public"],
  ["toolsFirst", "privateTools", "salt", "shape_not_isolable"],
  ["systemLast", "single", "public", "public"],
  ["systemLast", "effort", "public", "public"],
  ["systemLast", "history", "salt", "userStart"],
  ["noSystem", "single", "salt", "shape_not_isolable"],
  ["noSystem", "noSystem", "salt", "userStart"],
  ["dropsSystem", "single", "salt", "userStart"],
  ["laterSystemFirst", "laterSystem", "salt", "shape_not_isolable"],
  ["formatFirst", "format", "salt", "shape_not_isolable"],
  ["effortFirst", "single", "public", "public"],
  ["effortFirst", "effort", "salt", "systemStart"],
])(
  "template %s, request %s: %s with a salt, %s without",
  async (template, request, ...expected) => {
    const decisions = [];
    for (const hasSalt of [true, false]) {
      const plan = (await engineWith(template, hasSalt)).plan(REQUESTS[request]);
      decisions.push(plan.code ?? plan.slot ?? plan.kind);
    }
    expect(decisions).toEqual(expected);
  },
);

test("the operator's template arguments are part of what is checked", async () => {
  const planWith = async (fixed) =>
    (await engineWith("toolsFirstOnRequest", true, fixed)).plan(REQUESTS.privateTools).kind;
  expect([await planWith({}), await planWith({ early_tools: true })]).toEqual(["public", "salt"]);
});

// Everything that a caller can choose holds this word, in any case.
const SECRET_WORD = /zzsecret/i;
const secret = fc.stringMatching(/^[a-z ]{0,6}$/).map((tail) => `zzsecret${tail}`);
const sometimes = (arbitrary) =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight: 4 }, arbitrary);
const turn = fc
  .record({
    role: fc.constantFrom("user", "user", "assistant", "assistant", "tool", "system"),
    content: secret,
    name: sometimes(secret),
    toolCalls: sometimes(secret.map((text) => [{ id: text, name: text, arguments: "{}" }])),
  })
  .map((fields) => (fields.role === "assistant" ? fields : { ...fields, toolCalls: undefined }));
const opening = fc.oneof(
  fc.constant([]),
  fc
    .record({
      role: fc.constant("system"),
      content: secret.map((text) => PROMPT.text + text),
      name: sometimes(secret),
    })
    .map((first) => [first]),
);
const anyRequest = fc.record({
  kind: fc.constant("chat"),
  messages: fc
    .tuple(opening, fc.array(turn, { maxLength: 6 }))
    .map((parts) => parts.flat())
    .filter((all) => all.length > 0),
  tools: fc.oneof(
    fc.constant([]),
    fc.constant(PUBLIC_TOOLS),
    secret.map((name) => [...PUBLIC_TOOLS, { name }]),
  ),
  toolChoice: sometimes(
    fc.oneof(
      fc.constantFrom("none", "required"),
      secret.map((name) => ({ name })),
    ),
  ),
  allowsParallelToolCalls: sometimes(fc.boolean()),
  responseFormat: sometimes(secret.map((name) => ({ kind: "schema", name, schema: {} }))),
  reasoningEffort: sometimes(fc.constantFrom("low", "high")),
});

function invariant(engine, hasSalt, { report, onMarked = () => {} }) {
  return fc.property(anyRequest, (input) => {
    const plan = engine.plan(input, report);
    if (plan.code || plan.kind === "salt") return true;
    const prompt = engine.render(seal(input, plan, { ...KEYS, hasSalt }).input);
    if (prompt === undefined) return true;
    onMarked();
    return !SECRET_WORD.test(prompt.split(MARKER)[0]);
  });
}

test.each(Object.keys(TEMPLATES))(
  "under %s, no caller text ever precedes the marker",
  async (template) => {
    let markedCount = 0;
    for (const hasSalt of [true, false]) {
      const property = invariant(await engineWith(template, hasSalt), hasSalt, {
        onMarked: () => markedCount++,
      });
      fc.assert(property, { seed: 3, numRuns: 2000 });
    }
    expect(markedCount).toBeGreaterThan(50);
  },
);

test.each([
  "toolsFirst",
  "systemLast",
  "laterSystemFirst",
  "formatFirst",
  "choiceFirst",
  "nameFirst",
])("under %s it would, with a canary that passed everything", async (template) => {
  const report = { get: () => ["afterPublic"] };
  expect(
    fc.check(invariant(await engineWith(template, true), true, { report }), {
      seed: 3,
      numRuns: 2000,
    }).failed,
  ).toBe(true);
});
