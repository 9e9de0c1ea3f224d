import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { gatewayForTest, keyOf } from "../../../testing/gateway.ts";

const LISTED = "https://app.example.com";
const { Request, Response } = globalThis;

async function setUp() {
  const { m } = modelsAt("vllm", [(await startFakeEngine()).url]);
  return gatewayForTest({ models: { m, "acme/m": m }, cors: { origins: [LISTED] } });
}

/** A client would tidy the target, or refuse to send it. */
async function sendRaw({ url }, line, host = "gateway") {
  const socket = connect(Number(new URL(url).port), "127.0.0.1");
  const headers = [`authorization: Bearer ${keyOf("alice")}`, "connection: close"];
  socket.write([line, ...(host ? [`host: ${host}`] : []), ...headers, "", ""].join("\r\n"));
  const [head, body] = (await text(socket)).split("\r\n\r\n");
  return { status: Number(head.split(" ")[1]), head, body: body && JSON.parse(body) };
}

test("Host has no say in a route, and may be absent", async () => {
  const gateway = await setUp();
  for (const host of ["[0::1]:80", "127.1", "a b", "x/v1/models?", "u@x:99999"]) {
    expect((await sendRaw(gateway, "GET /healthz HTTP/1.1", host)).body).toEqual({ status: "ok" });
  }
  expect((await sendRaw(gateway, "GET /healthz HTTP/1.0", "")).status).toBe(200);
  expect([globalThis.Request, globalThis.Response]).toEqual([Request, Response]);
});

test("a target with no route gets an error that lists the routes, and an id", async () => {
  const gateway = await setUp();
  const targets = ["*", "/", "//healthz", "/%", "/%ff%00", "/a\\b", "/a/%2e%2e/b", "http://[/x"];
  for (const line of [...targets.map((each) => `GET ${each}`), "OPTIONS *", "TRACE /x"]) {
    const { status, head, body } = await sendRaw(gateway, `${line} HTTP/1.1`);
    expect([status, body.error.code], line).toEqual([404, "not_found"]);
    expect(body.error.message).toContain("/v1/models, /v1/prefixes, /v1/usage, /healthz");
    expect(head).toContain("x-request-id");
  }
  const wrong = await sendRaw(gateway, "TRACE /messages HTTP/1.1");
  expect([wrong.status, wrong.body.type]).toEqual([405, "error"]);
  expect(wrong.head).toContain("allow: POST");
  expect(gateway.logs.filter(({ msg }) => msg === "internal error")).toEqual([]);
});

test("a model's name may hold a slash, and is decoded once", async () => {
  const gateway = await setUp();
  const bodyAt = async (target) => (await sendRaw(gateway, `GET ${target} HTTP/1.1`)).body;
  for (const target of ["/v1/models/acme/m", "/models/acme%2Fm/", "http://x/v1/models/acme/m"]) {
    expect((await bodyAt(target)).id).toBe("acme/m");
  }
  for (const name of ["acme%252Fm", "%", "a%0Ab"]) {
    expect((await bodyAt(`/v1/models/${name}`)).error.code).toBe("model_not_found");
  }
});

test("only a listed origin gets a preflight's answer, or may read a reply", async () => {
  const { url } = await setUp();
  const ask = async (method, origin) => {
    const { status, headers } = await fetch(`${url}/v1/messages`, { method, headers: { origin } });
    expect(headers.get("vary")).toContain("Origin");
    return [status, headers.get("access-control-allow-origin")];
  };
  expect(await ask("OPTIONS", LISTED)).toEqual([204, LISTED]);
  expect(await ask("POST", LISTED)).toEqual([401, LISTED]);
  expect(await ask("OPTIONS", "https://other.example.com")).toEqual([405, null]);
  expect(await ask("POST", "https://other.example.com")).toEqual([401, null]);
});
