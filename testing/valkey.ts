import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Valkey } from "iovalkey";
import { expect, onTestFinished } from "vitest";
import { needProgram } from "./prerequisites.ts";
import { scratchFolder } from "./scratch.ts";
import { serveTcp } from "./tcp.ts";

/** It has characters that a URL must escape. */
export const VALKEY_PASSWORD = "hush-hush@/for-tests";

/**
 * A real Valkey until the test ends. It listens on a Unix socket behind a loopback proxy, so its
 * port stays ours through restarts, and `delayMs` can hold back its answers.
 */
export async function startValkey(context, changes = {}) {
  needProgram(context, "valkey-server");
  const folder = scratchFolder();
  const path = join(folder, "socket");
  const dumpPath = join(folder, "dump.rdb");
  const settings = {
    port: "0",
    unixsocket: path,
    dir: folder,
    save: "",
    requirepass: VALKEY_PASSWORD,
    ...changes,
  };
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);
  let child;
  let exited;

  async function command(...words) {
    const client = new Valkey({ path, password: VALKEY_PASSWORD, retryStrategy: () => null });
    client.on("error", () => {});
    return client.call(...words).finally(() => client.disconnect());
  }

  /** From `snapshot`, or else from the last one taken. */
  async function start(snapshot) {
    if (snapshot) writeFileSync(dumpPath, snapshot);
    child = spawn("valkey-server", flags, { stdio: "ignore" });
    exited = once(child, "exit");
    await expect.poll(() => command("PING")).toBe("PONG");
  }

  async function kill() {
    child.kill("SIGKILL");
    await exited;
  }

  async function snapshot() {
    await command("SAVE");
    return readFileSync(dumpPath);
  }

  const valkey = { command, start, kill, snapshot, delayMs: 0 };
  const port = await serveTcp((client) => relay(client, connect(path), () => valkey.delayMs));
  onTestFinished(kill);
  await start();
  const urlWith = (password) => `redis://:${encodeURIComponent(password)}@127.0.0.1:${port}`;
  return Object.assign(valkey, { url: urlWith(VALKEY_PASSWORD), urlWith });
}

function relay(client, server, delayMs) {
  let lastWrite = Promise.resolve();
  client
    .setNoDelay()
    .on("close", () => server.destroy())
    .pipe(server);
  server.on("error", () => {}).on("close", () => client.destroy());
  server.on("data", (bytes) => {
    const due = delayMs() > 0 && sleep(delayMs());
    lastWrite = Promise.all([lastWrite, due]).then(() => client.write(bytes));
  });
}
