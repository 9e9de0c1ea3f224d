// The engine is a double that renders real Jinja, so that a template can misbehave on purpose.
// engines/http/tests/real-prefixes.test.ts asks the same of llama.cpp and real models' templates.
import { expect, test } from "vitest";
import { startFakeEngine } from "../../../../../testing/engines/fake-engine.ts";
import { checkPrefixProperty } from "../../../../../testing/engines/prefix-property.ts";
import { MISBEHAVING, TEMPLATES } from "../../../../../testing/engines/templates.ts";
import { SLOW } from "../../../../../testing/slow.ts";

const ALL = { ...TEMPLATES, ...MISBEHAVING };

async function propertyOf(template, kind, options) {
  const engine = await startFakeEngine({ template: ALL[template] });
  const given = { engine: kind, urls: [engine.url] };
  return checkPrefixProperty(given, { seed: 3, count: 25, ...options });
}

test.for([
  ["oneWord", "vllm"],
  ["oneWord", "llamacpp"],
  ["toolsFirst", "llamacpp"],
  ["nameFirst", "vllm"],
])("under %s on %s, a prefix reaches its readers alone", SLOW, async ([template, kind]) => {
  const { violations, insideConversation, imitated } = await propertyOf(template, kind);
  expect(violations).toEqual([]);
  expect(Math.min(insideConversation, imitated)).toBeGreaterThan(2);
});

test.for(["reader", "audience", "imitation"])(
  "without the defence against the %s, it does not",
  SLOW,
  async (without) => {
    const { violations } = await propertyOf("oneWord", "llamacpp", { without });
    expect(violations.map(([kind]) => kind)).toContain(without);
  },
);
