import { once } from "node:events";
import { createServer } from "node:http";
import { onTestFinished } from "vitest";

/** Serves `handler` on a free loopback port until the test ends. */
export async function serveHttp(handler, port = 0, host = "127.0.0.1") {
  const server = createServer(handler);
  await once(server.listen(port, host), "listening");
  const close = () =>
    new Promise((resolve) => {
      server.close(resolve);
      server.closeAllConnections();
    });
  onTestFinished(close);
  return { url: `http://${host}:${server.address().port}`, port: server.address().port, close };
}

/** A loopback port that was ours a moment ago, and on which nothing listens now. */
export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}
