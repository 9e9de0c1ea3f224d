import { once } from "node:events";
import { createServer } from "node:http";
import { Client } from "undici";
import { expect, onTestFinished, test } from "vitest";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { commonMemoryFor, SharedCommons } from "../../limits/threads/shared-commons.ts";
import { shareConnections } from "./shared-connections.ts";

/** One of two threads, which is busy whenever it has a request. */
async function serve() {
  const commons = new SharedCommons(commonMemoryFor(2, limitsSchema.parse({})));
  const server = createServer((_request, response) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    response.end();
  });
  const sockets = new Set();
  server.maxConnections = 100;
  server.on("connection", (socket) =>
    sockets.add(socket.on("close", () => sockets.delete(socket))),
  );
  shareConnections(server, sockets, commons);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());

  function connect() {
    const client = new Client(`http://127.0.0.1:${server.address().port}`);
    onTestFinished(() => client.destroy());
    return async () => (await client.request({ method: "GET", path: "/" })).headers.connection;
  }
  return { connect, total: commons.cell("connections") };
}

test("a busy thread closes connections only while it has more than its share", async () => {
  const { connect, total } = await serve();
  const asks = Array.from({ length: 8 }, connect);
  const askAll = () => Promise.all(asks.map((ask) => ask()));
  total.value += 8;
  for (let round = 0; round < 7; round++) expect(await askAll()).not.toContain("close");
  total.value -= 8;
  await expect.poll(askAll, { interval: 1, timeout: 60_000 }).toContain("close");
});

test("the bound on connections counts those of other threads", async () => {
  const { connect, total } = await serve();
  total.value = 99;
  expect(await connect()()).toBe("keep-alive");
  await expect(connect()()).rejects.toThrow();
});
