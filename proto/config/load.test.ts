import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "../../testing/scratch.ts";
import { InputError } from "../input/input-error.ts";
import { loadConfig } from "./load.ts";

const variable = (name) => `\${${name}}`;
const GOOD = `models:
  m:
    engine: embedded
    source: tiny
keys:
  - { key: "${variable("KEY")}", tenant: acme, user: alice }
`;

const ALIAS_BOMB = Array.from({ length: 12 }, (_, level) => {
  const items = Array(9).fill(level === 0 ? "a" : `*a${level - 1}`);
  return `a${level}: &a${level} [${items.join(", ")}]`;
}).join("\n");

function load(text, files = {}) {
  const folder = scratchFolder({ "kvfence.yaml": text, ...files });
  return loadConfig(join(folder, "kvfence.yaml"), { KEY: "a-very-secret-key\n" });
}

function mistakeIn(text, files) {
  try {
    load(text, files);
  } catch (error) {
    expect(error).toBeInstanceOf(InputError);
    return error.message;
  }
  throw new Error("the config was accepted");
}

const inModel = (line) => GOOD.replace("keys:", `    ${line}\nkeys:`);
const external = (settings) =>
  GOOD.replace("\n", `\n  x: { urls: ["http://h"], engine: ${settings} }\n`);
const budget = (fields, text = GOOD) => `${text}usage: { budgets: [{ ${fields} }] }`;

test("fills in defaults and variables", () => {
  expect(load(GOOD)).toMatchObject({
    listen: { host: "127.0.0.1", port: 8080 },
    models: { m: { cacheTokens: 32768, eviction: "fenced" } },
    policies: { default: { scope: "user" } },
    keys: [{ key: "a-very-secret-key", policy: "default" }],
  });
});

test.each([
  [inModel("cachetokens: 5"), "kvfence.yaml:5: models.m.cachetokens: unknown key"],
  [inModel("cacheTokens: lots"), "kvfence.yaml:5: models.m.cacheTokens: expected number"],
  [inModel("source: tiny"), "kvfence.yaml:5: source: this key is given twice"],
  [
    inModel("budgets: [{ tenant: acme, reserveTokens: 99999 }]"),
    ":5: models.m.budgets: the reserves",
  ],
  [inModel("budgets: [{ tenant: acne, capTokens: 5 }]"), ":5: models.m.budgets[0]: no key belongs"],
  [
    inModel(
      "budgets: [{ tenant: acme, user: alice, capTokens: 5 }]\npolicies: { default: { scope: tenant } }",
    ),
    ":5: models.m.budgets[0]: this budget needs a key with scope user",
  ],
  [external("llamacpp, publicMode: copy"), ":2: models.x.publicMode: llama.cpp has no salt"],
  [
    external("vllm, allowFields: [top_k, cache_salt]"),
    ":2: models.x.allowFields[1]: this field could steer",
  ],
  [external("vllm").replace("http://", ""), ":2: models.x.urls[0].url: expected an http://"],
  [
    external("vllm").replace('"http://h"', '{ url: "http://h", pool: acne }'),
    "urls[0].pool: a pool names its tenant",
  ],
  [GOOD.replace("embedded", "magic"), ":3: models.m.engine: expected an engine"],
  [GOOD.replace("tiny", "./nowhere"), ":4: models.m.source: expected a folder"],
  [GOOD.replace("tenant: acme, ", ""), ":6: keys[0].tenant: this key is required"],
  [GOOD.replace("alice", "007"), ":6: keys[0].user: expected text; put the value in quotes"],
  [GOOD.replace("alice", "a, policy: toString"), ":6: keys[0].policy: no policy has this name"],
  [GOOD.replace("KEY", "UNSET"), ":6: keys[0].key: the environment variable UNSET is not set"],
  [GOOD.replaceAll('"', ""), ":6: inside { } or [ ], a variable must be in double quotes"],
  [`${GOOD}  - { key: a-very-secret-key, tenant: b }`, ":7: keys[1]: the same key as keys[0]"],
  [`${GOOD}  - { key: "a-very-secret-key, tenant: b }`, ":7: not valid YAML"],
  [`${GOOD}secret: a-very-secret-key`, ":7: secret: expected at least 32 characters"],
  [`${GOOD}  - { key: fifteen-letters, tenant: b }`, ":7: keys[1].key: expected at least 16"],
  [`${GOOD}admin: { key: fifteen-letters }`, ":7: admin.key: expected at least 16"],
  [`${GOOD}limits: { tenantRates: { acne: {} } }`, ":7: limits.tenantRates.acne: no key or issuer"],
  [budget("tenant: acne, monthlyTokens: 5"), ":7: usage.budgets[0].tenant: no key or issuer"],
  [budget("tenant: acme, key: ci, monthlyTokens: 5"), ":7: usage.budgets[0].key: no key of this"],
  [
    budget("tenant: acme, monthlyCost: 5", external("vllm, prices: { output: 1 }")),
    ":3: models.m.prices: no monthlyCost would limit this model",
  ],
  [
    budget("tenant: acme, monthlyCost: 5", inModel("prices: {}")),
    ":8: usage.budgets[0].monthlyCost: no model has prices",
  ],
  [`${GOOD}listen: 8080`, ":7: listen: expected host:port"],
  [`${GOOD}policies: { p: { scope: team } }`, ":7: policies.p.scope: expected one of"],
  [`${GOOD}publicPrompts:\n  p: { file: gone.txt }`, ":8: publicPrompts.p.file: "],
  [`${GOOD}publicPrompts:\n  p: { text: " " }`, ":8: publicPrompts.p.text: the prompt is empty"],
  [`${GOOD}x: &x [*x]`, "aliases cannot be resolved"],
  [`${GOOD}${ALIAS_BOMB}`, "aliases cannot be resolved"],
  [`${GOOD}listen: a\x1bb`, "not valid YAML: the stream contains non-printable characters"],
  [`${GOOD}listen: *nowhere`, ":7: not valid YAML: unidentified alias"],
  [`${GOOD}x: &x\n  scope: team\npolicies:\n  p: *x`, ":8: policies.p.scope: expected one of"],
  [`${GOOD}policies: {\n  p: {}\n}\nlisten: 8080`, ":10: listen: expected host:port"],
  [`${GOOD}---\n${GOOD}`, "kvfence.yaml:1: expected a config, as one document"],
  ["", "kvfence.yaml:1: expected a config"],
])("names the file, line and key of mistake %#, and no secret", (text, expected) => {
  const message = mistakeIn(text);
  expect(message).toContain(expected);
  expect(message).not.toContain("a-very-secret-key");
});

test.each([
  ["CRLF and a byte-order mark", `\ufeff${GOOD.replaceAll("\n", "\r\n")}`],
  ["UTF-16", Buffer.from(`\ufeff${GOOD}`, "utf16le")],
])("reads a config saved with %s", (_, saved) => {
  const paths = { state: "", witness: "" };
  expect({ ...load(saved), ...paths }).toEqual({ ...load(GOOD), ...paths });
});

test("a bracket may close below its key, and one in a text block stays where it is", () => {
  const prompts = "publicPrompts:\n  p:\n    text: |\n      {\n        [\n        ]\n      }\n";
  const config = load(`${GOOD}${prompts}policies: {\n  p: { scope: tenant },\n}\n`);
  expect(config.policies.p.scope).toBe("tenant");
  expect(config.publicPrompts[0].text).toBe("{\n  [\n  ]\n}");
});

test("reads prompt files beside the config, and expands nothing in them", () => {
  const config = load(
    `${GOOD}publicPrompts:\n  a: { file: p.txt }\n  b: { text: "$${variable("KEY")}" }`,
    { "p.txt": `\ufeffHello ${variable("KEY")}\r\n` },
  );
  expect(config.publicPrompts.map(({ text }) => text)).toEqual([
    `Hello ${variable("KEY")}`,
    variable("KEY"),
  ]);
});

test("disabling a key is never a mistake, though it is short or has the only budget", () => {
  const text = `${GOOD}  - { key: short, name: ci, tenant: globex, disabled: true }\n`;
  expect(load(budget("tenant: globex, key: ci, monthlyTokens: 5", text)).keys).toHaveLength(2);
});
