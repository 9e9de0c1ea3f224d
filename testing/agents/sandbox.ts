// Agents contact other hosts by default, so they run with only loopback, no environment and a new home.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { missing } from "../prerequisites.ts";
import { scratchFolder } from "../scratch.ts";

const INNER_PORT = 8080;
/** Where a program in the sandbox finds the server that it was given. */
export const INNER_URL = `http://127.0.0.1:${INNER_PORT}`;

export const PATH = `${dirname(process.execPath)}:/usr/sbin:/usr/bin:/sbin:/bin`;
const RELAY = join(import.meta.dirname, "relay.mjs");
// With process ids of its own, nothing that an agent starts can outlive it.
const NAMESPACES = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"];
const WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
/** The arguments of `unshare` that go before a command. */
export const UNSHARED = [...NAMESPACES, ...WITH_LOOPBACK];

export function needNamespaces(context) {
  const check = spawnSync("unshare", [...UNSHARED, "true"], { env: { PATH } });
  // Even where nothing else may be skipped, since these programs must not run outside one.
  if (check.status !== 0) context.skip("this system cannot make a network namespace");
}

/** The folder that `testing/agents/install` has filled. */
export function needAgents(context) {
  needNamespaces(context);
  return process.env.KVFENCE_TEST_AGENTS ?? missing(context, "KVFENCE_TEST_AGENTS is not set");
}

export async function runInSandbox(url, command, { cwd, home, env }) {
  const socketPath = join(scratchFolder(), "relay");
  const { port } = new URL(url);
  const relay = createServer((outer) =>
    pipeline(outer, connect(port, "127.0.0.1"), outer, () => {}),
  );
  await once(relay.listen(socketPath), "listening");

  const relayed = [process.execPath, RELAY, socketPath, INNER_PORT, ...command];
  const child = spawn("unshare", [...UNSHARED, ...relayed], {
    cwd,
    env: { PATH, HOME: home, ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const [stdout, stderr, [status]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, "exit"),
  ]);
  relay.close();
  return { status, stdout, stderr };
}
