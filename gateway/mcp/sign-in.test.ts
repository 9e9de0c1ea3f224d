import { request } from "node:http";
import { json } from "node:stream/consumers";
import {
  Client,
  ClientCredentialsProvider,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { discoverOAuthServerInfo } from "@modelcontextprotocol/sdk/client/auth.js";
import { expect, onTestFinished, test } from "vitest";
import { configOf } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { startIssuer } from "../../testing/issuer.ts";
import { officeGateway, officeSetup } from "../../testing/mcp.ts";

const METADATA = "/.well-known/oauth-protected-resource/mcp";

/** A stand-in for an identity provider, which gives a token for the resource that is asked for. */
async function startLogin() {
  const asked = [];
  const { url } = await serveHttp(async (incoming, response) => {
    const metadata = {
      issuer: url,
      authorization_endpoint: `${url}/authorize`,
      token_endpoint: `${url}/token`,
      response_types_supported: ["code"],
    };
    let body = metadata;
    if (incoming.url === "/token") {
      const form = new URLSearchParams((await incoming.toArray()).join(""));
      asked.push(Object.fromEntries(form));
      body = {
        token_type: "Bearer",
        access_token: await issuer.sign({ aud: form.get("resource") }),
      };
    }
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  const issuer = await startIssuer(url);
  return { url, asked, entry: { ...issuer.entry, policy: "agent" } };
}

async function gatewayWithSignIn(path = "/mcp") {
  const login = await startLogin();
  const { gateway, config } = await officeGateway({ issuers: { corp: login.entry } });
  const url = gateway.url + path;
  const mcp = { ...config.mcp, signIn: { url, issuers: ["corp"], scopes: ["tools"] } };
  const issuers = { corp: { ...login.entry, audience: url } };
  await gateway.reload(() => configOf({ ...config, issuers, mcp }));
  return { login, gateway, url };
}

test.for(["legacy", "auto"])("the SDK's client signs in, given only the URL (%s)", async (mode) => {
  const { login, url } = await gatewayWithSignIn();
  const authProvider = new ClientCredentialsProvider({
    clientId: "agent",
    clientSecret: "secret",
    expectedIssuer: login.url,
  });
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  onTestFinished(() => client.close());
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { authProvider }));
  expect((await client.listTools()).tools).toHaveLength(3);
  expect(login.asked).toMatchObject([{ resource: url, scope: "tools" }]);
  expect((await discoverOAuthServerInfo(url)).authorizationServerUrl).toBe(login.url);
});

test("the challenge and the metadata name the configured URL, whatever the Host", async () => {
  const { login, gateway, url } = await gatewayWithSignIn("/ai/mcp");
  const headers = { host: "other.test", "x-forwarded-host": "other.test" };
  const send = (method, path) =>
    new Promise((resolve) => request(gateway.url + path, { method, headers }, resolve).end());

  const refused = (await send("POST", "/mcp")).resume();
  expect([refused.statusCode, refused.headers["www-authenticate"]]).toEqual([
    401,
    `Bearer resource_metadata="${gateway.url}/ai${METADATA}"`,
  ]);
  expect(await json(await send("GET", METADATA))).toMatchObject({
    resource: url,
    authorization_servers: [login.url],
  });
});

test("no issuer is published unless the config asks", async () => {
  const { gateway } = await officeGateway({ issuers: { corp: (await startIssuer()).entry } });
  expect((await fetch(gateway.url + METADATA)).status).toBe(404);
  const refused = await fetch(`${gateway.url}/mcp`, { method: "POST" });
  expect(refused.headers.get("www-authenticate")).toBe("Bearer");
});

test("a sign-in that no client could use is a mistake in the config", async () => {
  const { entry } = await startIssuer();
  const { config } = await officeSetup({ issuers: { corp: entry } });
  const under = (url, name) => () =>
    configOf({ ...config, mcp: { ...config.mcp, signIn: { url, issuers: [name] } } });
  expect(under("https://ai.test/mcp", "corp")).not.toThrow();
  expect(under("https://ai.test/mcp", "other")).toThrow("expected the name of an issuer");
  expect(under("https://ai.test", "corp")).toThrow("ends in /mcp");
  expect(under("http://ai.test/mcp", "corp")).toThrow("https://");
});
