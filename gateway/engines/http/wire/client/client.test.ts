import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { Readable } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { needProgram, OUTSIDE } from "../../../../../testing/prerequisites.ts";
import { Cancellation } from "../../../../core/cancellation.ts";
import { EngineClient } from "./client.ts";

const PATHS = ["/a", "/b", "/c", "/d"];
const replyTo = (path) => Array.from({ length: 50_000 }, (_, index) => path + index).join();
const answer = (request, response) => response.end(replyTo(request.url));

async function expectOwnReplies(server, scheme, certificateAuthority) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `${scheme}://127.0.0.1:${server.address().port}`;
  const client = new EngineClient({ url, certificateAuthority, keepsConnections: true });
  onTestFinished(() => client.close().then(() => server.close()));
  // A reader with `onChunk` pauses its socket now and then.
  const read = (path) => client.read({ path, timeoutMs: 60_000, onChunk() {} }, new Cancellation());
  const replies = await Promise.all(PATHS.map(read));
  expect(PATHS.filter((path, index) => replies[index] === replyTo(path))).toEqual(PATHS);
}

test("replies that are read together get none of each other's bytes", () =>
  expectOwnReplies(createServer(answer), "http"));

test("nor do they over TLS", OUTSIDE, async (context) => {
  needProgram(context, "openssl");
  const command =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test " +
    "-addext subjectAltName=IP:127.0.0.1 -keyout -";
  const pem = execFileSync("openssl", command.split(" "), { stdio: "pipe" }).toString();
  await expectOwnReplies(createTlsServer({ key: pem, cert: pem }, answer), "https", pem);
});

test("tokens that wait unread in a socket keep no more memory than their own", async () => {
  let onread;
  const keepOptions = (_origin, options) => {
    ({ onread } = options.connect);
  };
  new EngineClient({ url: "http://127.0.0.1", connect: keepOptions });
  const socket = new Readable({ read() {} });
  for (const token of ["first", "second", "third"]) {
    onread.callback.call(socket, onread.buffer.write(token), onread.buffer);
  }
  const [, ...waiting] = socket.readableBuffer;
  expect(waiting.map(({ buffer }) => `${Buffer.from(buffer)}`)).toEqual(["second", "third"]);
});
