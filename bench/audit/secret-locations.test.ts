// @module-tag slow
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { quickAudit } from "../../testing/audit.ts";
import { gatewayForTest, keyOf, user } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { bodyOf } from "./request-body.ts";
import { isRegistered, SECRET_LOCATIONS } from "./secret-locations.ts";

const SHORT = { promptTokens: 40, outputTokens: 2, stream: false };

const TEXT_AT = {
  user: ({ messages }) => messages?.at(-1).content,
  system: ({ messages }) => messages?.find(({ role }) => role === "system")?.content,
  tool: ({ tools }) => tools?.[0].function.description,
  schema: ({ response_format }) => response_format?.json_schema.schema.properties.field_0.pattern,
  completion: ({ prompt }) => prompt,
  embedding: ({ input }) => (typeof input === "string" ? input : undefined),
  "embedding-batch": ({ input }) => (Array.isArray(input) ? input.at(-1) : undefined),
};

/** A double, since no real server leaks through one place alone. It has a cache for each place. */
function serverLeakingAt(leakingPlace) {
  const cache = new Set();
  return serveHttp(async (request, response) => {
    const body = await json(request);
    const entries = Object.entries(TEXT_AT).flatMap(([place, textOf]) => {
      const owner = place === leakingPlace ? "anyone" : request.headers.authorization;
      const text = textOf(body) ?? "";
      return text.length < 80 ? [] : `${place} ${owner} ${text.slice(0, 80)}`;
    });
    const cached = entries.filter((entry) => cache.has(entry)).length;
    for (const entry of entries) cache.add(entry);
    const reply = {
      "/v1/embeddings": { data: [{ embedding: [1] }] },
      "/v1/completions": { choices: [{ text: "a", finish_reason: "stop" }] },
      "/v1/chat/completions": { choices: [{ message: { content: "a" }, finish_reason: "stop" }] },
    };
    response.end(JSON.stringify({ ...reply[request.url], cached }));
  });
}

test.each(SECRET_LOCATIONS.filter((place) => !isRegistered(place)))(
  "a secret in %s finds that place's leak, and no other's",
  async (place) => {
    const outcomeOf = async (leakingPlace) => {
      const { url } = await serverLeakingAt(leakingPlace);
      const { verdict, control } = await quickAudit(url, { ...SHORT, secretIn: place });
      return `${verdict}, control ${control.status}`;
    };
    expect(await outcomeOf(place)).toBe("leak, control passed");
    expect(await outcomeOf(place === "user" ? "system" : "user")).toBe("bounded, control passed");
  },
);

test("on the worker, a text completion shows to its own user only", async () => {
  const gateway = await gatewayForTest();
  const { boundaries, settings, untested } = await quickAudit(gateway.url, {
    secretIn: "completion",
    promptTokens: 100,
    probeKey: [keyOf("alice"), keyOf("bob")],
  });
  expect(boundaries.map(({ verdict }) => verdict)).toEqual(["leak", "bounded"]);
  expect(settings.api).toBeUndefined();
  expect(untested.join()).toContain("a reply's schema, a text embedded alone, a batch");
});

test.each(["prefix", "warm-up"])(
  "on the worker, --secret-in %s finds a prefix only where its policy shares it, and leaves none",
  async (secretIn) => {
    const verdictUnder = async (prefixes) => {
      const gateway = await gatewayForTest({
        policies: { app: { prefixes } },
        keys: ["alice", "bob"].map((name) => user(name, { policy: "app" })),
      });
      const { verdict, control } = await quickAudit(gateway.url, { secretIn, promptTokens: 100 });
      const headers = { authorization: `Bearer ${keyOf("alice")}` };
      const left = await (await fetch(`${gateway.url}/v1/prefixes`, { headers })).json();
      expect(left.data).toEqual([]);
      return `${verdict}, control ${control.status}`;
    };
    expect(await verdictUnder("key")).toBe("bounded, control passed");
    expect(await verdictUnder("tenant")).toBe("leak, control passed");
  },
);

test.each(["chat", "responses", "messages"])(
  "on %s, the schema binds the reply, and alone holds the secret",
  async (api) => {
    const gateway = await gatewayForTest();
    const prompt = { secret: "swordfish", secretIn: "schema", tail: "Hi" };
    const body = JSON.stringify({ model: "m", ...bodyOf(api, prompt, 64) });
    const response = await fetch(`${gateway.url}/v1/${api === "chat" ? "chat/completions" : api}`, {
      method: "POST",
      headers: { authorization: `Bearer ${keyOf("alice")}`, "content-type": "application/json" },
      body,
    });
    expect(body.match(/swordfish/g)).toHaveLength(1);
    expect(await response.text()).toMatch(/field_0\\":\s*\\"swordfish/);
  },
);

test.each([
  [{ secretIn: "completion", api: "chat" }, "goes to /v1/completions, so leave out --api"],
  [{ secretIn: "embedding", experiment: ["frames"] }, "--experiment frames needs a stream"],
  [{ secretIn: "prefix", replicas: 2 }, "takes no --experiment, and no --replicas"],
])("%o is refused", async (flags, message) => {
  await expect(quickAudit("http://127.0.0.1:1", flags)).rejects.toThrow(message);
});
