// @module-tag slow
// The gateway is a process that leads a group of its own, and gets real signals.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { packageFile } from "../../proto/support/package-files.ts";
import { callsTo, say } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { writeConfig } from "../../testing/served-gateway.ts";
import { SLOW } from "../../testing/slow.ts";

const LOST = "log lines are being lost";
const models = { m: { engine: "embedded", source: "tiny", threads: 1 } };
const onLinux = test.runIf(process.platform === "linux");

/** `redirection` is in the shell's words, and may name `pipe`, which is open and never read. */
async function serve(changes, redirection = "") {
  const path = writeConfig(scratchFolder(), { models, ...changes });
  const script = `mkfifo pipe; exec 3<>pipe; exec "$@" ${redirection}`;
  const command = [process.execPath, packageFile("#cli"), "serve", "--config", path];
  const folder = dirname(path);
  const child = spawn("sh", ["-c", script, "sh", ...command], { cwd: folder, detached: true });
  onTestFinished(() => void child.kill("SIGKILL"));
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      output[stream] += text;
    });
  }
  // The worker holds standard error too, so this also waits for the worker's end.
  const ending = once(child, "close").then(([status, signal]) => status ?? signal);
  await expect.poll(() => output.stdout, { timeout: 100_000 }).toContain("Ready.");
  const [url, adminUrl] = output.stdout.match(/http:\S+/g);
  return { child, folder, output, ending, ...callsTo({ url, adminUrl }) };
}

/** Logs a few times what a pipe holds. */
async function logManyLines(gateway) {
  for (let count = 0; count < 1000; count++) await (await gateway.post("nobody", {})).text();
}

onLinux("a full disk under the decision log is reported, and does not stop the exit", async () => {
  const gateway = await serve({ decisionLog: "/dev/full" });
  await gateway.chat("alice", say("hi"));
  await expect.poll(() => gateway.output.stderr).toMatch(/"\/dev\/full".*ENOSPC.*being lost/);
  gateway.child.kill("SIGTERM");
  expect(await gateway.ending).toBe(0);
  expect(gateway.output.stderr.split(LOST)).toHaveLength(2);
});

onLinux(
  "an unread standard error does not stop the exit, and the loss is reported",
  SLOW,
  async () => {
    const gateway = await serve({ limits: { drainTimeoutMs: 100 } }, "2>pipe");
    await logManyLines(gateway);
    gateway.child.kill("SIGTERM");
    expect(await gateway.ending).toBe(0);
    expect(gateway.output.stdout).toContain(LOST);
  },
);

onLinux("a write to the decision log that blocks does not stop the exit", SLOW, async () => {
  const gateway = await serve({ decisionLog: "pipe", limits: { drainTimeoutMs: 100 } });
  await logManyLines(gateway);
  gateway.child.kill("SIGTERM");
  expect(await gateway.ending).toBe("SIGTERM");
  expect(gateway.output.stderr).toContain(LOST);
});

onLinux("a log that works gets every line before the exit", SLOW, async () => {
  const gateway = await serve({ decisionLog: "decisions" });
  await logManyLines(gateway);
  gateway.child.kill("SIGTERM");
  expect(await gateway.ending).toBe(0);
  const lines = readFileSync(join(gateway.folder, "decisions"), "utf8").trim().split("\n");
  expect(lines).toHaveLength(1000);
  expect(gateway.output.stdout + gateway.output.stderr).not.toContain(LOST);
});

async function workerPidOf({ output }) {
  await expect.poll(() => output.stderr).toContain("workerPid");
  return Number(/"workerPid":(\d+)/.exec(output.stderr)[1]);
}

/** As a terminal does, and then as a service manager does, which finds processes in any group. */
async function signalAll(gateway, signal) {
  const workerPid = await workerPidOf(gateway);
  process.kill(-gateway.child.pid, signal);
  if (existsSync(`/proc/${workerPid}`)) process.kill(workerPid, signal);
}

onLinux.each(["SIGTERM", "SIGINT"])(
  "after %s to all, the worker serves the drain",
  async (name) => {
    const gateway = await serve({ limits: { drainDelayMs: 600_000 } });
    await signalAll(gateway, name);
    await expect.poll(() => gateway.statusOf("/readyz")).toBe(503);
    for (let count = 0; count < 5; count++) {
      expect((await gateway.post("alice", { messages: say("hi"), max_tokens: 2 })).status).toBe(
        200,
      );
    }
    process.kill(-gateway.child.pid, name);
    expect(await gateway.ending).toBe(name);
    expect(gateway.output.stderr).not.toContain("the embedded worker ended");
  },
);

onLinux("SIGHUP to all reloads the config, and keeps the worker", async () => {
  const gateway = await serve();
  await signalAll(gateway, "SIGHUP");
  await expect.poll(() => gateway.output.stderr).toContain("the config is reloaded");
  expect((await gateway.post("alice", { messages: say("hi"), max_tokens: 2 })).status).toBe(200);
  process.kill(-gateway.child.pid, "SIGTERM");
  expect(await gateway.ending).toBe(0);
  expect(gateway.output.stderr).not.toContain("the embedded worker ended");
});
