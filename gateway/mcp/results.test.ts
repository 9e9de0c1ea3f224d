import { request } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { keyOf, user } from "../../testing/gateway.ts";
import { officeGateway, text } from "../../testing/mcp.ts";
import { SLOW } from "../../testing/slow.ts";

const MEBIBYTE = 1024 * 1024;
const OPEN_RULE = { recipient: "inhouse", accepts: "any", returns: {} };

const withSchema = (inputSchema) =>
  Object.assign((args) => text(JSON.stringify(args)), { inputSchema });

test("a tool whose definition is not valid is left out alone, and named", async () => {
  const { open, gateway } = await officeGateway({
    tools: {
      count: withSchema({}),
      search: withSchema({ type: "object", properties: { value: true, never: false } }),
    },
  });
  const { client, call } = await open();
  const offered = (await client.listTools()).tools.filter(({ name }) => name.startsWith("office"));
  expect(offered).toMatchObject([
    { name: "office__search", inputSchema: { properties: { value: {}, never: { not: {} } } } },
  ]);
  expect((await call("office__search", { value: [1] })).text).toBe('{"value":[1]}');
  expect(gateway.logs.filter(({ tools }) => tools)).toMatchObject([
    { server: "office", tools: ["count"] },
  ]);
});

/** Resolves once the reply has begun, and never reads it. */
function callWithoutReading(gateway, id) {
  const headers = {
    authorization: `Bearer ${keyOf("alice")}`,
    accept: "application/json, text/event-stream",
    "content-type": "application/json",
  };
  const sent = request(`${gateway.url}/mcp`, { method: "POST", headers, agent: false });
  sent.on("error", () => {});
  sent.end(
    JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params: { name: "office__dump" } }),
  );
  onTestFinished(() => sent.destroy());
  return new Promise((resolve) => sent.once("response", () => resolve(sent)));
}

test("results that are never read fill their tenant's share, and no more", SLOW, async () => {
  const resultBytes = 12 * MEBIBYTE;
  const { open, gateway } = await officeGateway({
    tools: { dump: () => text("x".repeat(resultBytes)) },
    rules: { office__dump: OPEN_RULE },
    server: { maxResultBytes: 16 * MEBIBYTE },
    limits: {
      maxBufferedBytes: 80 * MEBIBYTE,
      maxBodyBytes: 16 * MEBIBYTE,
      slowReaderTimeoutMs: 600_000,
    },
    keys: [
      user("alice", { policy: "agent" }),
      user("carol", { tenant: "globex", policy: "agent" }),
    ],
  });
  const unread = [];
  for (let id = 0; id < 4; id++) unread.push(await callWithoutReading(gateway, id));
  const heldBytes = await gateway.metric("buffered_bytes");
  expect(heldBytes).toBeGreaterThan(2 * resultBytes);
  expect(heldBytes).toBeLessThanOrEqual(40 * MEBIBYTE);

  const refused = await (await open()).call("office__dump");
  expect(refused.text).toContain("no memory for its answer. It may have taken effect");
  const neighbour = await (await open({ name: "carol" })).call("office__dump");
  expect(neighbour.text).toHaveLength(resultBytes);

  for (const sent of unread) sent.destroy();
  await vi.waitFor(async () => expect(await gateway.metric("buffered_bytes")).toBe(0), 60_000);
});
