// The values were recorded from the first code that sent each. If one changes, an upgrade leaves every cache cold.
import { expect, test } from "vitest";
import { resolveDomain } from "../../kvcache/domain.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { gatewayForTest, say, under } from "../../testing/gateway.ts";

const MARKER = "[ref -syluUJib41ZOeUL-ziHBA]";
const DOMAIN_SALT = "33e8e0cf770cad619b4c82b4430f082c39bb27355259218c770ce591044c87e1";
const PUBLIC_SALT = "d409d367d7f2202c02d3d1ea1a66b2a6586b23027fc9aac091b7cede4a96c062";

test.each([
  ["vllm", [DOMAIN_SALT, "CUE"], [PUBLIC_SALT, `Public.\n\n${MARKER}`]],
  ["llamacpp", [undefined, `${MARKER}\n\nCUE`], [undefined, `Public.\n\n${MARKER}`]],
])("%s is sent the salts and markers of the first release", async (kind, ...expected) => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    admin: undefined,
    models: modelsAt(kind, [engine.url]),
    publicPrompts: { p: { text: "Public." } },
  });
  await gateway.chat("alice", say("CUE"));
  await gateway.chat("alice", under("Public.", "CUE"));
  const sent = engine
    .requestsWith("CUE")
    .map(({ body }) => [body.cache_salt, body.messages[0].content]);
  expect(sent).toEqual(expected);
});

test("a domain that has been purged has the id that it had in the first release", () => {
  const { domain } = resolveDomain("secret", {
    scope: "user",
    identity: { tenant: "acme", user: "alice" },
    narrowing: { session: "s" },
    epoch: { generation: "g", revision: 3 },
  });
  expect(domain).toBe("05eec233cbaf29d580896fcfb8728fc46f72e3a2859973a903f41eff167d4fdf");
});

const SCHEMA = { type: "json_schema", json_schema: { name: "s", schema: { type: "object" } } };
const TOOLS = [{ type: "function", function: { name: "look", parameters: { type: "object" } } }];
const PIXEL =
  "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/** A gateway before the fake engine, and the body that the engine last got from a caller. */
async function watchedGateway(kind, settings, changes, intercept = () => false) {
  const engine = await startFakeEngine();
  let lastBody;
  engine.intercept = (call, response) => {
    if (/CUE/.test(JSON.stringify(call.body))) lastBody = call.body;
    return intercept(call, response);
  };
  const models = modelsAt(kind, [engine.url], { verify: false, ...settings });
  const gateway = await gatewayForTest({ admin: undefined, models, ...changes });
  return async (body, options) => {
    lastBody = undefined;
    await (await gateway.post("alice", body, options)).text();
    return lastBody;
  };
}

test("a tenant's prompt keeps its salt on vLLM, and its second marker on llama.cpp", async () => {
  const publicPrompts = { p: { text: "Public.", tenants: ["acme"] } };
  const sent = [];
  for (const kind of ["vllm", "llamacpp"]) {
    const send = await watchedGateway(kind, {}, { publicPrompts });
    const { cache_salt, messages } = await send({ messages: under("Public.", "CUE") });
    sent.push(cache_salt, messages[0].content);
  }
  expect(sent).toMatchInlineSnapshot(`
    [
      "22e52bd7b299d5214adf86ebe67cc84eb469b41f510c569e47f38cc755b5a667",
      "Public.

    [ref -syluUJib41ZOeUL-ziHBA]",
      undefined,
      "[ref _kM1_G3cPxma4_pEMkwN8Q]

    Public.

    [ref -syluUJib41ZOeUL-ziHBA]",
    ]
  `);
});

test("text, schemas, forced calls and images keep their salts, tags and ids", async () => {
  const [vllm, sglang] = [
    await watchedGateway("vllm", { images: true }),
    await watchedGateway("sglang"),
  ];
  const image = { type: "image_url", image_url: { url: PIXEL } };
  const text = await vllm({ prompt: "CUE" }, { path: "/v1/completions" });
  const schema = await vllm({ messages: say("CUE"), response_format: SCHEMA });
  const seen = await vllm({ messages: say([{ type: "text", text: "CUE" }, image]) });
  const call = await sglang({ messages: say("CUE"), tools: TOOLS, tool_choice: "required" });

  expect(text.cache_salt).toBe(DOMAIN_SALT);
  expect([
    schema.response_format.json_schema.schema.$comment,
    call.tools[0].function.name,
    seen.messages[0].content[1].uuid,
  ]).toMatchInlineSnapshot(`
    [
      "-syluUJib41ZOeUL-ziHBA",
      "ref_-syluUJib41ZOeUL-ziHBA_look",
      "c8c90abadc5fcc0f0bdaeabfa33839224b3ecf679f5a2ef84c9b0929e676f36a",
    ]
  `);
});

test("llama.cpp gets a marker before system text, and none where its cache is off", async () => {
  const send = await watchedGateway("llamacpp");
  const messages = [{ role: "assistant", content: "first" }, ...say("CUE")];
  const system = await send({ messages: under("CUE", "a") });
  expect(system.messages[0].content).toBe(`${MARKER}\n\nCUE`);
  const uncached = await (await watchedGateway("llamacpp", { cache: "none" }))({ messages });
  expect(uncached).toMatchObject({ messages, cache_prompt: false, id_slot: 0 });
});

test("an embedding keeps its salt", async () => {
  const send = await watchedGateway("vllm", { task: "embeddings" });
  const { cache_salt } = await send({ input: "CUE" }, { path: "/v1/embeddings" });
  expect(cache_salt).toMatchInlineSnapshot(
    `"ad79c04b6cc7111c02eb1b24a8b8c997af1274981a4e1ff438cfb536b6a5fda2"`,
  );
});

test("a request to the plugin keeps its salt and terms", async () => {
  const tokens = { blockTokens: 16, keptTokens: 65_536, publicTokens: 0, usedTokens: 0 };
  const status = { protocol: 1, instanceId: "a", hasExternalTier: false, ...tokens };
  const asPlugin = ({ url }, response) =>
    url.startsWith("/v1/kvfence/") && response.end(JSON.stringify(status));
  const send = await watchedGateway("vllm", {}, {}, asPlugin);
  const { cache_salt, vllm_xargs } = await send({ messages: say("CUE") });
  expect([cache_salt, JSON.parse(vllm_xargs.kvfence)]).toMatchInlineSnapshot(`
    [
      "3ab77d974ab2be80c764046a6ff5d846aad387874a3c20253615e2fd33c7d5b6",
      {
        "owner": {
          "accounts": [
            {
              "capTokens": 32768,
              "id": "f18d5994d6b6284d57d5d28e3d7e45c791ecf84ce1da966be9cbac33f262d155",
            },
            {
              "capTokens": 16384,
              "id": "0cb9e7cf0469f0e3099b8de8fbe644b137cb9be74f742c6da5b53e0185f25c0f",
            },
            {
              "capTokens": 16384,
              "id": "ec9e796729b73a8d0f0b766a8d4050ab2199d6af993e3a334fa09cf2eb6bbe4f",
            },
          ],
          "party": "ec9e796729b73a8d0f0b766a8d4050ab2199d6af993e3a334fa09cf2eb6bbe4f",
          "purgeTags": [
            "fd9250c2034d93b4b22761838f69ddae",
            "a5cedb451417107c0e92f7c4bc19d3e5",
            "c1d241888d9f823001218693686d43cd",
            "ef5099498a48dcf36814499f89266623",
            "f0ba0586c0491f4ebdebef9caf3c073e",
          ],
        },
      },
    ]
  `);
});
