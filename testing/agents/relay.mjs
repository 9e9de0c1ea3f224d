// Runs inside a network namespace: relay.mjs SOCKET PORT COMMAND [ARGUMENTS...]
// The command can reach the socket at that loopback port, and nothing else.
import { spawn } from "node:child_process";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";

const [socketPath, port, command, ...args] = process.argv.slice(2);

createServer((inner) => pipeline(inner, connect(socketPath), inner, () => {})).listen(
  Number(port),
  "127.0.0.1",
  () => {
    const child = spawn(command, args, { stdio: "inherit" });
    child.on("exit", (status) => process.exit(status ?? 1));
  },
);
