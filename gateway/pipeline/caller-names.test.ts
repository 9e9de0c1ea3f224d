// The engine is a double with a real prefix cache.
import Anthropic from "@anthropic-ai/sdk";
import { describe, expect, test } from "vitest";
import { partyIdOf, resolveDomain } from "../../kvcache/domain.ts";
import { limitsSchema } from "../../proto/config/limits.ts";
import { policySchema } from "../../proto/config/policies.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, keyOf, say } from "../../testing/gateway.ts";
import { CLIENT_APIS, POOLING_APIS } from "../apis/routes.ts";
import { applyPolicy } from "./policy.ts";

const CHAT = "/v1/chat/completions";
const inField = (field) => [field, (name) => ({ fields: { [field]: name } })];
const inHeader = (header) => [header, (name) => ({ headers: { [header]: name } })];
const FIELDS = [
  ...["user", "safety_identifier", "user_id", "prompt_cache_key"].map(inField),
  ...["cache_salt", "extra_key", "prompt_cache_isolation_key"].map(inField),
  ["metadata.user_id", (user_id) => ({ fields: { metadata: { user_id } } })],
];
const HEADERS =
  `kvfence-end-user anthropic-user-profile-id x-openwebui-user-id x-litellm-end-user-id
  x-litellm-customer-id anthropic-workspace-id openai-organization openai-project`
    .split(/\s+/)
    .map(inHeader);

const INPUTS = {
  [CHAT]: (text) => ({ messages: say(text) }),
  "/v1/completions": (prompt) => ({ prompt }),
  "/v1/responses": (input) => ({ input }),
  "/v1/messages": (text) => ({ messages: say(text) }),
  "/v1/embeddings": (input) => ({ input }),
  "/v1/rerank": (query) => ({ query, documents: ["a"] }),
  "/v2/rerank": (query) => ({ query, documents: ["a"] }),
};

async function setUp(policy = {}, path = CHAT) {
  const engine = await startFakeEngine();
  const models = modelsAt("vllm", [engine.url]);
  const gateway = await gatewayForTest({ models, policies: { default: policy } });
  const post = (text, { fields, headers }) =>
    gateway.post("alice", { ...INPUTS[path](text), ...fields }, { path, headers });
  /** Sends one text with each of these in turn, and says whether each but the first hit. */
  async function hitsOf(...namings) {
    const text = freshText(400);
    const hits = [];
    for (const naming of namings) {
      const reply = await (await post(text, naming)).text();
      hits.push(Number(/"(?:cached|cache_read_input)_tokens":(\d+)/.exec(reply)[1]) > 200);
    }
    return hits.slice(1);
  }
  return { gateway, post, hitsOf };
}

test.each([...CLIENT_APIS.keys()])("on %s, every name keeps two people apart", async (path) => {
  const { hitsOf } = await setUp({}, path);
  for (const [where, naming] of [...FIELDS, ...HEADERS]) {
    const hits = await hitsOf(naming("u1"), naming("u2"), {}, naming("u1"));
    expect(hits, where).toEqual([false, false, true]);
  }
});

test("the Anthropic SDK's user profile names an end user", async () => {
  const { gateway } = await setUp({ endUsers: "require" });
  const { messages } = new Anthropic({
    baseURL: gateway.url,
    apiKey: keyOf("alice"),
    authToken: null,
  });
  const body = { model: "m", max_tokens: 1, messages: say(freshText(400)) };
  const hits = [];
  for (const user_profile_id of ["u1", "u2", "u1"]) {
    const { usage } = await messages.create({ ...body, user_profile_id });
    hits.push(usage.cache_read_input_tokens > 200);
  }
  expect(hits).toEqual([false, false, true]);
});

test("a name in a header, in UTF-8 or Latin-1, is the same as that name in a field", async () => {
  const { hitsOf } = await setUp();
  const [[, asField], [, asHeader]] = [inField("user"), inHeader("kvfence-end-user")];
  const inUtf8 = Buffer.from("zoë").toString("latin1");
  expect(await hitsOf(asField("zoë"), asHeader(inUtf8), asHeader("zoë"))).toEqual([true, true]);
});

describe("a cache key", () => {
  const [, keyed] = inField("prompt_cache_key");

  test.each([{ endUsers: "ignore" }, { scope: "tenant" }])(
    "is ignored with end users, under %o",
    async (policy) => {
      const { hitsOf } = await setUp(policy);
      const salted = { fields: { extra_key: "run 3" } };
      expect(await hitsOf(keyed("run 1"), keyed("run 2"), salted)).toEqual([true, false]);
    },
  );

  test("does not meet a demand for an end user, as metadata.user_id does", async () => {
    const { post } = await setUp({ endUsers: "require" });
    expect((await (await post("Hi", keyed("u1"))).json()).error.code).toBe("end_user_required");
    expect((await post("Hi", { fields: { metadata: { user_id: 7 } } })).status).toBe(200);
  });

  test("makes no party and no end user, and leaves other domains as they were", () => {
    const [plain, withKey] = [{}, { prompt_cache_key: "k" }].map((fields) =>
      specOf(CHAT, { user: "u1", cache_salt: "s", ...fields }),
    );
    expect(plain.narrowing).toEqual({ salt: "s", endUsers: ["u1"] });
    expect(withKey.narrowing.endUsers).toEqual(["u1"]);
    expect(partyIdOf("secret", withKey)).toBe(partyIdOf("secret", plain));
  });

  test("cannot be imitated by any salt", () => {
    const bodies = [
      { cache_salt: "ab" },
      { prompt_cache_key: "ab" },
      { extra_key: "ab" },
      { cache_salt: "a", prompt_cache_key: "b" },
      { cache_salt: "", prompt_cache_key: "ab" },
      { extra_key: "a", prompt_cache_key: "b" },
    ];
    expect(new Set(bodies.map((fields) => domainOf(CHAT, fields))).size).toBe(bodies.length);
    const { salt } = specOf(CHAT, { prompt_cache_key: "ab" }).narrowing;
    expect(() => specOf(CHAT, { cache_salt: salt })).toThrow("cache_salt");
  });
});

test.each([...POOLING_APIS.keys()])("on %s, every field sets the domain", (path) => {
  for (const [where, naming] of FIELDS) {
    const [first, other, again] = ["u1", "u2", "u1"].map((name) =>
      domainOf(path, naming(name).fields),
    );
    expect([first === again, first === other], where).toEqual([true, false]);
  }
});

test("a name that cannot be read is refused, and one that was read is not called ignored", async () => {
  const { post } = await setUp();
  const refusedFor = async (naming) => (await (await post("Hi", naming)).json()).error.param;
  expect(await refusedFor({ fields: { metadata: { user_id: ["u1"] } } })).toBe("metadata.user_id");
  expect(await refusedFor({ headers: { "openai-project": "p".repeat(1025) } })).toBe(
    "openai-project",
  );
  const ignoredOf = async (fields) =>
    (await post("Hi", { fields })).headers.get("kvfence-ignored-fields");
  expect(await ignoredOf({ metadata: { user_id: "u1" }, prompt_cache_key: "k" })).toBeNull();
  expect(await ignoredOf({ metadata: { user_id: "u1", plan: "free" } })).toBe("metadata");
});

/** What a request with these fields is placed by, under the default policy. */
function specOf(path, fields) {
  const api = CLIENT_APIS.get(path) ?? POOLING_APIS.get(path);
  const { request } = api.parse(
    { model: "m", ...INPUTS[path]("Hi"), ...fields },
    limitsSchema.parse({}),
  );
  const identity = { tenant: "acme", user: "alice" };
  const engine = { allowedFields: new Set(), lacks: () => ({}) };
  const offer = { name: "m", model: { task: request.pooling?.task ?? "generate", engine } };
  const allowed = applyPolicy(
    request,
    { identity, policy: policySchema.parse({}) },
    offer,
    new Set(),
  );
  return { scope: "user", identity, narrowing: allowed.request.narrowing };
}

function domainOf(path, fields) {
  return resolveDomain("secret", specOf(path, fields)).domain;
}
