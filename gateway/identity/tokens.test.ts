import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { UnsecuredJWT } from "jose";
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { configOf, freshText, gatewayForTest, say, user } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { bearer, startIssuer } from "../../testing/issuer.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";

/** The engine is a double, so that a test can see what reached it. */
async function setUp(entryChanges = {}, changes = {}) {
  const [issuer, engine] = [await startIssuer(), await startFakeEngine()];
  const { m } = modelsAt("vllm", [engine.url]);
  const gateway = await gatewayForTest({
    models: { m, big: m, other: m },
    issuers: { corp: { ...issuer.entry, ...entryChanges } },
    ...changes,
  });
  async function send(token, body = {}) {
    const options = { headers: bearer(token) };
    const response = await gateway.post("", { messages: say("hello"), ...body }, options);
    return { status: response.status, ...(await response.json()).error };
  }
  return { issuer, engine, gateway, send };
}

test("a token is refused unless it is whole, current, ours and signed as configured", async () => {
  const { issuer, gateway, send } = await setUp();
  const rsa = await issuer.newKey("rsa", "RS256");
  issuer.published.push(rsa.jwk);
  const good = await issuer.sign();
  expect((await send(good)).status).toBe(200);

  const now = Math.floor(Date.now() / 1000);
  const publicAsSecret = Buffer.from(JSON.stringify(issuer.first.jwk));
  const [header, , signature] = good.split(".");
  const bobs = (await issuer.sign({ sub: "bob" })).split(".")[1];
  const unsigned = { iss: issuer.entry.issuer, aud: "kvfence", sub: "alice", exp: now + 60 };
  const cases = [
    ["expired", await issuer.sign({ exp: now - 1 })],
    ["claims", await issuer.sign({ exp: undefined })],
    ["claims", await issuer.sign({ nbf: now + 60 })],
    ["claims", await issuer.sign({ aud: "billing" })],
    ["claims", await issuer.sign({ sub: "" })],
    ["claims", await issuer.sign({ role: { name: "reader" } })],
    ["claims", await issuer.sign({ act: '{"sub":"planner"}' })],
    ["issuer", await issuer.sign({ iss: "https://other.test" })],
    ["algorithm", new UnsecuredJWT(unsigned).encode()],
    ["algorithm", await issuer.sign({}, rsa)],
    [
      "algorithm",
      await issuer.sign({}, { kid: "first", alg: "HS256", privateKey: publicAsSecret }),
    ],
    ["signature", await issuer.sign({}, await issuer.newKey("first"))],
    ["signature", `${header}.${bobs}.${signature}`],
    ["service", await issuer.sign({ act: { sub: "constructor" } })],
    ["grant", await issuer.sign({ kvfence: { scope: "shared" } })],
  ];
  for (const [rule, token] of cases) {
    expect(await send(token), rule).toMatchObject({ status: 401, code: "invalid_token" });
    expect(gateway.logs.at(-1)).toMatchObject({ outcome: "invalid_token", rule });
    expect(JSON.stringify(gateway.logs)).not.toContain(token);
  }
});

test("what applies is what the user's policy, the service's and the grant all allow", async () => {
  const { issuer, engine, gateway, send } = await setUp(
    { policy: "staff", services: { planner: "service" } },
    {
      policies: {
        staff: { scope: "tenant", models: ["m", "big"], maxOutputTokens: 100 },
        service: { models: ["m", "other"], maxOutputTokens: 50 },
      },
    },
  );
  async function allowed(claims) {
    const token = await issuer.sign(claims);
    const models = [];
    for (const model of ["m", "big", "other"]) {
      if ((await send(token, { model })).status === 200) models.push(model);
    }
    const listed = await (
      await fetch(`${gateway.url}/v1/models`, { headers: bearer(token) })
    ).json();
    expect(listed.data.map(({ id }) => id)).toEqual(models);
    return [models, engine.requestsWith("hello").at(-1).body.max_tokens];
  }
  const act = { sub: "planner", act: { sub: "an earlier actor" } };
  const wide = { models: ["m", "big", "other"], maxOutputTokens: 9000 };
  expect(await allowed({})).toEqual([["m", "big"], 100]);
  expect(await allowed({ kvfence: wide })).toEqual([["m", "big"], 100]);
  expect(await allowed({ kvfence: { models: ["big"], maxOutputTokens: 7 } })).toEqual([["big"], 7]);
  expect(await allowed({ act, kvfence: wide })).toEqual([["m"], 50]);
  expect(gateway.logs.findLast(({ attempts }) => attempts)).toMatchObject({
    issuer: "corp",
    user: "alice",
    service: "planner",
    policies: ["staff", "service"],
    scope: "user",
  });
});

test(
  "keys rotate, and an outage lets known keys in for a while and unknown ones never",
  SLOW,
  async () => {
    const { issuer, send } = await setUp({ refreshIntervalMs: 400 });
    const [second, third] = [await issuer.newKey("second"), await issuer.newKey("third")];
    const statusWith = async (key) => (await send(await issuer.sign({}, key))).status;
    expect([await statusWith(issuer.first), await statusWith(second)]).toEqual([200, 401]);

    issuer.published.push(second.jwk);
    await expect.poll(() => statusWith(second)).toBe(200);
    expect(await statusWith({ ...second, kid: undefined })).toBe(200);
    issuer.published.shift();
    await expect.poll(() => statusWith(issuer.first)).toBe(401);

    issuer.isDown = true;
    issuer.published.push(third.jwk);
    await sleep(500);
    expect([await statusWith(second), await statusWith(third)]).toEqual([200, 401]);
    await expect.poll(() => statusWith(second)).toBe(503);
    expect(await statusWith(third)).toBe(503);
    issuer.isDown = false;
    await expect.poll(() => statusWith(third)).toBe(200);
  },
);

test("withdrawing the last key of a key set in a file takes effect at the next refresh", async () => {
  const issuer = await startIssuer();
  const folder = scratchFolder({ "jwks.json": JSON.stringify({ keys: issuer.published }) });
  const jwks = join(folder, "jwks.json");
  const { send } = await setUp({ jwks, refreshIntervalMs: 100 });
  const token = await issuer.sign();
  expect((await send(token)).status).toBe(200);
  writeFileSync(jwks, JSON.stringify({ keys: [] }));
  await expect.poll(async () => (await send(token)).status).toBe(401);
});

test("a token that names the reader among its roles is a reader's", async () => {
  const { issuer, send } = await setUp();
  for (const role of ["reader", "planner reader", ["admin", "Reader"]]) {
    expect((await send(await issuer.sign({ role }))).code).toBe("reader_request_refused");
  }
  expect((await send(await issuer.sign({ role: ["planner"] }))).status).toBe(200);
});

test("tokens with unknown keys do not flood the issuer", async () => {
  const { issuer, send } = await setUp();
  const token = await issuer.sign({}, await issuer.newKey("unknown"));
  const replies = await Promise.all(Array.from({ length: 50 }, () => send(token)));
  expect(replies.every(({ status }) => status === 401)).toBe(true);
  expect(issuer.fetches).toBeLessThan(10);
});

test.each(["user", "tenant"])(
  "under scope %s, one name from two issuers is two domains",
  async (scope) => {
    const [corp, partner] = [await startIssuer(), await startIssuer("https://partner.test")];
    const folder = scratchFolder({
      "jwks.json": `\ufeff${JSON.stringify({ keys: partner.published })}`,
    });
    const gateway = await gatewayForTest({
      policies: { default: { scope } },
      issuers: {
        corp: corp.entry,
        partner: {
          ...partner.entry,
          jwks: join(folder, "jwks.json"),
          tenant: undefined,
          tenants: ["acme"],
          claims: { tenant: ["org", "id"] },
        },
      },
    });
    const messages = say(freshText(200));
    const cached = async (token) => (await gateway.chat("", messages, {}, bearer(token))).cached;
    expect(await cached(await corp.sign())).toBe(0);
    expect(await cached(await partner.sign({ org: { id: "acme" } }))).toBe(0);
    expect((await gateway.chat("alice", messages)).cached).toBe(0);
    expect(await cached(await corp.sign({ jti: "another token" }))).toBeGreaterThan(150);
    await expect(cached(await partner.sign({ org: { id: "globex" } }))).rejects.toThrow(/401/);
  },
);

test("an issuer that could be forged for is a config mistake", async () => {
  const { entry } = await startIssuer();
  const withIssuer = (changes) => () => configOf({ issuers: { corp: { ...entry, ...changes } } });
  expect(withIssuer({})).not.toThrow();
  expect(withIssuer({ algorithms: ["HS256"] })).toThrow(/algorithms/);
  expect(withIssuer({ jwks: "http://login.test/keys" })).toThrow(/https/);
  expect(withIssuer({ services: { planner: "missing" } })).toThrow(/no policy/);
});

test("an issuer that could name the tenants of other callers is a config mistake", async () => {
  const { entry } = await startIssuer();
  const open = { ...entry, tenant: undefined, claims: { tenant: "org" } };
  const configWith = (changes) => () => configOf({ keys: [], issuers: { open }, ...changes });
  expect(configWith({})).not.toThrow();
  const other = { ...entry, issuer: "https://other.test" };
  for (const changes of [
    { keys: [user("alice")] },
    { keysFile: "keys.yaml" },
    { issuers: { open, other } },
  ]) {
    expect(configWith(changes)).toThrow(/list its tenants/);
  }
  const listed = { open: { ...open, tenants: ["globex"] } };
  expect(configWith({ keys: [user("alice")], issuers: listed })).not.toThrow();
});

test("a key set that is served only under its own media type is read", async () => {
  const published = [];
  const { url } = await serveHttp(({ headers }, response) => {
    const type = "application/jwk-set+json";
    if (!headers.accept.includes(type)) response.writeHead(406).end();
    else response.setHeader("content-type", type).end(JSON.stringify({ keys: published }));
  });
  const { issuer, send } = await setUp({ jwks: url });
  published.push(issuer.first.jwk);
  expect((await send(await issuer.sign())).status).toBe(200);
});
