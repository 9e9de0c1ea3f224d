import { once } from "node:events";
import { connect, createServer } from "node:net";
import { onTestFinished } from "vitest";

/** Hands each connection to `onSocket`, on a free loopback port, until the test ends. */
export async function serveTcp(onSocket) {
  const sockets = new Set();
  const server = createServer((socket) => {
    sockets.add(socket);
    socket.on("error", () => {}).on("close", () => sockets.delete(socket));
    onSocket(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return server.address().port;
}

/** A bare connection to a server of the test's own, for what no HTTP client would do. */
export async function rawConnection(url) {
  const { hostname, port } = new URL(url);
  const socket = connect(Number(port), hostname).on("error", () => {});
  onTestFinished(() => void socket.destroy());
  await once(socket, "connect");

  /** Starts reading, and resolves with all that came once the server has closed. */
  function readToEnd() {
    let text = "";
    socket.setEncoding("utf8").on("data", (piece) => {
      text += piece;
    });
    return new Promise((resolve) => socket.on("close", () => resolve(text)));
  }
  return { socket, readToEnd };
}
