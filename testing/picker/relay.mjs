// Runs inside a network namespace: relay.mjs SOCKET PORT COMMAND [ARGUMENTS...]
// The command's loopback port can be reached at the socket, and the command can reach nothing.
import { spawn } from "node:child_process";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";

const [socketPath, port, command, ...args] = process.argv.slice(2);

createServer((outer) => {
  const inner = connect({ port: Number(port), host: "127.0.0.1", noDelay: true });
  pipeline(outer, inner, outer, () => {});
}).listen(socketPath, () => {
  const child = spawn(command, args, { stdio: "inherit", env: {} });
  child.on("exit", (status) => process.exit(status ?? 1));
});
