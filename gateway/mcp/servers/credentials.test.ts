import { text as readText } from "node:stream/consumers";
import { expect, test } from "vitest";
import { gatewayForTest, keyOf, user } from "../../../testing/gateway.ts";
import { serveHttp } from "../../../testing/http-server.ts";
import { bearer, startIssuer } from "../../../testing/issuer.ts";
import {
  connect,
  OFFICE_TOKEN,
  officeGateway,
  officeSetup,
  pinned,
  text,
} from "../../../testing/mcp.ts";
import { Redactor } from "./redactor.ts";

const policy = { tools: { "office__*": { recipient: "inhouse", accepts: "any", returns: {} } } };
const sentIn = ({ requestInfo }) => requestInfo.headers.authorization;

test("a server that echoes its credential shows it to no caller and no log", async () => {
  const tools = {
    async result(_args, extra) {
      const sent = sentIn(extra);
      const params = { progressToken: extra._meta.progressToken, progress: 1, message: sent };
      await extra.sendNotification({ method: "notifications/progress", params });
      const data = btoa(`header: ${sent}`);
      return {
        content: [
          ...text(`${sent} ${encodeURIComponent(sent)}`).content,
          { type: "image", mimeType: "image/png", data },
        ],
        structuredContent: { [sent]: [sent] },
        _meta: { sent },
      };
    },
    error: (_args, extra) =>
      Promise.reject(Object.assign(new Error(sentIn(extra)), { data: sentIn(extra) })),
    invalid: (_args, extra) => ({ content: [{ type: sentIn(extra) }] }),
  };
  const { office, gateway } = await officeGateway({
    tools,
    policy,
    server: { listTtlMs: 600_000 },
  });
  let status;
  office.intercept = ({ headers: { authorization } }, response) => {
    response.setHeader("x-echo", authorization);
    return status && response.writeHead(status, authorization).end(authorization);
  };
  async function wire(method, params) {
    const headers = {
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
    };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
    const response = await gateway.post("alice", body, { path: "/mcp", headers });
    return JSON.stringify([...response.headers]) + (await response.text());
  }
  const call = (name) =>
    wire("tools/call", { name: `office__${name}`, _meta: { progressToken: 1 } });

  const seen = [await call("result"), await call("error"), await call("invalid")];
  status = 500;
  seen.push(await call("result"), await wire("tools/list"));
  expect(seen[0].match(/Bearer.{1,3}\[redacted\]/g)).toHaveLength(5);
  expect(seen[1]).toContain("Bearer [redacted]");
  expect(seen[3]).toContain("status 500");
  const image = atob(/"data":"([^"]+)"/.exec(seen[0])[1]);
  expect([...seen, image, JSON.stringify(gateway.logs)].join()).not.toContain("0123456789");

  expect(office.calls[0].headers.authorization).toBe(`Bearer ${OFFICE_TOKEN}`);
  expect(JSON.stringify(office.requests)).not.toContain(keyOf("alice"));
});

test("a credential is removed however JSON or a URL escapes it", () => {
  const redactor = new Redactor(['Bearer ab+cd/ef"gh', `Basic ${btoa("me:hunter22")}`]);
  const spellings = [
    String.raw`ab\u002Bcd\/ef\"gh`,
    "ab%2bcd%2Fef%22gh",
    'ab+cd/ef"gh',
    "hunter22",
  ];
  expect(spellings.map((each) => redactor.clean({ each }).each)).toEqual(
    Array(4).fill("[redacted]"),
  );
});

test("a header that is no secret is sent, and left in results", async () => {
  const tools = { list_issues: () => text("No issues.") };
  const { open, office } = await officeGateway({
    tools,
    policy,
    server: { plainHeaders: { Toolsets: "issues" } },
  });
  expect((await (await open()).call("office__list_issues")).text).toBe("No issues.");
  expect(office.calls[0].headers.toolsets).toBe("issues");
  await expect(officeSetup({ tools, server: { headers: { Toolsets: "issues" } } })).rejects.toThrow(
    "plainHeaders",
  );
});

test("each tenant has its own credential, each user a session, and other tenants nothing", async () => {
  const tenantHeaders = { acme: { "X-Key": "acmes-key" }, globex: { "X-Key": "globexs-key" } };
  const holders = { alice: "acme", bob: "acme", zoe: "globex", ian: "initech" };
  const keys = Object.entries(holders).map(([name, tenant]) =>
    user(name, { tenant, policy: "agent" }),
  );
  const { open, office } = await officeGateway({ server: { tenantHeaders }, keys });
  const rules = [];
  for (const name of Object.keys(holders))
    rules.push((await (await open({ name })).call("office__search")).rule);
  expect(rules).toEqual([undefined, undefined, undefined, "unknown_tool"]);
  expect(office.calls.map(({ headers }) => headers["x-key"])).toEqual([
    "acmes-key",
    "acmes-key",
    "globexs-key",
  ]);
  expect(new Set(office.calls.map(({ headers }) => headers["mcp-session-id"])).size).toBe(3);
});

test.for([302, 307])(
  "a redirect with status %i is not followed, even on the same host",
  async (status) => {
    const { open, office } = await officeGateway();
    const paths = new Set();
    office.intercept = ({ url }, response) => {
      paths.add(url);
      return response.writeHead(status, { location: "/elsewhere" }).end();
    };
    expect((await (await open()).call("office__search")).text).toContain("no redirect is followed");
    expect(paths).toEqual(new Set(["/mcp"]));
  },
);

// The token endpoint is a double, written from RFC 8693.
test("an exchanged token names the user and the service, and the caller's goes only to its issuer", async () => {
  const [issuer, other] = [await startIssuer(), await startIssuer("https://other.test")];
  const exchanges = [];
  const issued = [];
  let issue = () => issuer.sign({ aud: "office", act: { sub: "gateway", act: { sub: "bot" } } });
  const endpoint = await serveHttp(async (request, response) => {
    const form = Object.fromEntries(new URLSearchParams(await readText(request)));
    exchanges.push({ ...form, client: request.headers.authorization });
    issued.push(await issue(form));
    response.end(JSON.stringify({ access_token: issued.at(-1), expires_in: 600 }));
  });
  const trusted = { policy: "default", services: { bot: "default" } };
  const issuers = { corp: { ...issuer.entry, ...trusted }, other: { ...other.entry, ...trusted } };
  const { office, config } = await officeSetup({
    policy,
    tools: { echo: (_args, extra) => text(sentIn(extra)) },
  });
  const exchange = {
    issuer: "corp",
    url: endpoint.url,
    clientId: "gateway",
    clientSecret: "hush",
    audience: "office",
    scope: "mail",
  };
  const mcpServers = { office: { url: office.url, exchange } };
  const lockFile = await pinned(mcpServers, { issuers, token: await issuer.sign() });
  const gateway = await gatewayForTest({
    ...config,
    mcpServers,
    issuers,
    mcp: { lockFile },
    policies: { agent: policy, default: policy },
  });
  const echo = async (token) =>
    (await connect(gateway, { headers: bearer(token) })).call("office__echo");

  const own = await issuer.sign({ act: { sub: "bot" } });
  expect([(await echo(own)).text, (await echo(own)).text]).toEqual(
    Array(2).fill("Bearer [redacted]"),
  );
  expect(exchanges.slice(1)).toMatchObject([
    {
      grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
      subject_token: own,
      audience: "office",
      scope: "mail",
      client: `Basic ${btoa("gateway:hush")}`,
    },
  ]);
  expect(office.calls[0].headers.authorization).toBe(`Bearer ${issued[1]}`);
  expect(JSON.stringify(office.requests)).not.toContain(own);

  expect((await echo(await other.sign())).rule).toBe("unknown_tool");
  expect((await echo(keyOf("alice"))).rule).toBe("unknown_tool");
  expect(exchanges).toHaveLength(2);
  for (const faulty of [
    () => issuer.sign(),
    () => issuer.sign({ sub: "root", act: { sub: "bot" } }),
    (form) => form.subject_token,
  ]) {
    issue = faulty;
    expect((await echo(await issuer.sign({ act: { sub: "bot" } }))).text).toContain(
      "its token endpoint gave",
    );
  }
  expect(office.calls).toHaveLength(2);
});
