import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { ReplyWriter } from "./reply-writer.ts";

const FRAMES = ["first", "é語😀", "", "x".repeat(20_000), "0\r\n\r\n", "last"];
const CHUNKED = FRAMES.filter(Boolean)
  .map((frame) => `${Buffer.byteLength(frame).toString(16)}\r\n${frame}\r\n`)
  .join("");

/** A socket on which `requests` have been sent. */
async function ask(requests, answer) {
  const server = createServer((_request, response) =>
    answer(new ReplyWriter(response, limitsSchema.parse({}), { isDraining: false }), response),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const socket = connect(server.address().port, "127.0.0.1").on("error", () => {});
  socket.write(requests);
  return socket;
}

async function sendFrames(reply) {
  for (const frame of FRAMES) {
    await reply.stream(frame);
    await nextTurn();
  }
  reply.end();
}

const bodiesOn = async (socket) => (await text(socket)).split(/HTTP\/1.1 200.*?\r\n\r\n/s).slice(1);

test("each turn's frames are one chunk, and pipelined streams do not mix", async () => {
  const head = "GET / HTTP/1.1\r\nhost: a\r\n";
  const socket = await ask(`${head}\r\n${head}connection: close\r\n\r\n`, sendFrames);
  expect(await bodiesOn(socket)).toEqual(Array(2).fill(`${CHUNKED}0\r\n\r\n`));
});

test("a client of HTTP/1.0, as nginx is by default, gets no chunks", async () => {
  const socket = await ask("GET / HTTP/1.0\r\n\r\n", sendFrames);
  expect(await bodiesOn(socket)).toEqual([FRAMES.join("")]);
});

test("a stream of short frames waits for a client that does not read, until it does", async () => {
  let stalled;
  const socket = await ask("GET / HTTP/1.1\r\nhost: a\r\n\r\n", async (reply, response) => {
    while (stalled === undefined && response.writableLength < 1024 * 1024) {
      const backlog = reply.stream("x".repeat(4000));
      if (backlog) stalled = { backlog, unsentBytes: response.writableLength };
      await nextTurn();
    }
  });
  await expect.poll(() => stalled).toBeDefined();
  expect(stalled.unsentBytes).toBeLessThan(128 * 1024);
  socket.resume();
  await stalled.backlog;
});

test("the choices of one stream share one wait for a client that does not read", async () => {
  let listenerCount;
  await ask("GET / HTTP/1.1\r\nhost: a\r\n\r\n", (reply, response) => {
    for (let choice = 0; choice < 16; choice++) void reply.stream("x".repeat(100_000));
    listenerCount = response.listenerCount("drain");
  });
  await expect.poll(() => listenerCount).toBeDefined();
  // Past ten, Node prints a warning among the gateway's logs.
  expect(listenerCount).toBe(1);
});
