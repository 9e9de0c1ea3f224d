// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are the config's own variables
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Ajv } from "ajv";
import { load as loadYaml } from "js-yaml";
import { expect, test } from "vitest";
import { z } from "zod";
import { scratchFolder } from "../../testing/scratch.ts";
import { loadConfig } from "./load.ts";
import { configSchema } from "./schema.ts";

const validate = new Ajv().compile(JSON.parse(readFileSync("kvfence.schema.json", "utf8")));

const ENV = { S: "s".repeat(32), HASH: "a".repeat(64), LEVEL: "warn", HOST: "engines" };
const VLLM = { engine: "vllm", urls: ["http://engines:8000"] };
const BASE = { models: { m: VLLM }, keys: [{ key: "a-key-for-these-tests", tenant: "acme" }] };
const model = (changes) => ({ models: { m: { ...VLLM, ...changes } } });

function load(config) {
  const folder = scratchFolder({ "kvfence.json": JSON.stringify(config) });
  return loadConfig(join(folder, "kvfence.json"), ENV);
}

test.for([
  ["only what is required", {}],
  ["a variable shorter than its value must be", { secret: "${S}" }],
  ["a variable for a hash", { keys: [{ sha256: "${HASH}", tenant: "acme" }] }],
  ["a hash in capitals", { keys: [{ sha256: "A".repeat(64), tenant: "acme" }] }],
  ["a variable for a choice", { logLevel: "${LEVEL}" }],
  ["both forms of a replica", model({ urls: ["http://${HOST}", { url: "http://b", dns: true }] })],
  ["a worker", model({ engine: "worker", urls: ["grpc://a:1"], token: "${S}" })],
  ["an embedded model", { models: { m: { engine: "embedded", source: "tiny" } } }],
  ["padding", { policies: { default: { padding: { ttftMs: 100 } } } }],
  ["rates", { limits: { keyRate: { requestsPerMinute: 60 } } }],
])("the schema and the gateway both accept %s", ([, changes]) => {
  const config = { ...BASE, ...changes };
  validate(config);
  expect(validate.errors).toBeNull();
  expect(load(config).models).toHaveProperty("m");
});

test.for([
  ["an unknown key", { lisen: "127.0.0.1:80" }],
  ["no models", { models: undefined }],
  ["a short secret", { secret: "short" }],
  ["a malformed hash", { keys: [{ sha256: "abc", tenant: "acme" }] }],
  ["an unknown engine", model({ engine: "vlm" })],
  ["another engine's key", model({ cacheTokens: 16 })],
  ["no replicas", model({ urls: [] })],
  ["a replica with no URL", model({ urls: [{ dns: true }] })],
  ["an unknown scope", { policies: { default: { scope: "team" } } }],
  ["a negative limit", { limits: { maxBodyBytes: -1 } }],
  ["a variable for a number", { limits: { maxBodyBytes: "${S}" } }],
])("the schema and the gateway both refuse %s", ([, changes]) => {
  const config = { ...BASE, ...changes };
  expect(validate(config)).toBe(false);
  expect(() => load(config)).toThrow("kvfence.json:1");
});

test.for(["examples/reader-planner/kvfence.yaml", "deploy/compose/gateway/kvfence.yaml"])(
  "the schema accepts %s",
  (file) => {
    validate(loadYaml(readFileSync(file, "utf8")));
    expect(validate.errors).toBeNull();
  },
);

/** Every key that the schema names, at any depth. */
function keysIn(node, path = "") {
  if (typeof node !== "object" || node === null) return [];
  const own = Object.entries(node.properties ?? {}).map(([key, { description }]) => ({
    path: `${path}/${key}`,
    description,
  }));
  return [
    ...own,
    ...Object.entries(node).flatMap(([key, child]) => keysIn(child, `${path}/${key}`)),
  ];
}

test("every key has a description, which the reference shows", () => {
  const keys = keysIn(z.toJSONSchema(configSchema, { io: "input" }));
  expect(keys.length).toBeGreaterThan(200);
  expect(keys.filter(({ description }) => !description)).toEqual([]);

  const reference = readFileSync("docs/reference/configuration.md", "utf8");
  expect(keys.filter(({ description }) => !reference.includes(description))).toEqual([]);
});
