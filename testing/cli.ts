import { spawn } from "node:child_process";
import { once } from "node:events";
import { format } from "node:util";
import { expect, onTestFinished, vi } from "vitest";
import { runProgram } from "../program.ts";
import { packageFile } from "../proto/support/package-files.ts";

/** Starts the built `kvfence` command. It is killed when the test ends. */
export function startCli(args, env = {}) {
  const child = spawn(process.execPath, [packageFile("#cli"), ...args], {
    env: { ...process.env, ...env },
  });
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      output[stream] += text;
    });
  }
  onTestFinished(() => void child.kill("SIGKILL"));
  const result = once(child, "close").then(([status]) => ({ status, ...output }));

  async function waitFor(pattern) {
    const all = () => output.stdout + output.stderr;
    await expect.poll(all, { timeout: 100_000 }).toMatch(pattern);
    return pattern.exec(all());
  }
  return { child, output, result, waitFor };
}

/** Runs the built command to its end: for commands that serve, start processes or take signals. */
export function runCliProcess(args, env) {
  return startCli(args, env).result;
}

let lastRun = Promise.resolve();

/**
 * Runs a command line in this process, which saves loading the program again. Calls take turns,
 * since they borrow the process's output, environment and exit status.
 */
export function runCli(args, env = {}) {
  const run = () => runInProcess(args, env);
  lastRun = lastRun.then(run, run);
  return lastRun;
}

async function runInProcess(args, env) {
  const output = { stdout: "", stderr: "" };
  const writeTo = (stream) => (text) => {
    output[stream] += text;
    return true;
  };
  const printTo =
    (stream) =>
    (...values) =>
      writeTo(stream)(`${format(...values)}\n`);
  const spies = [
    vi.spyOn(process.stdout, "write").mockImplementation(writeTo("stdout")),
    vi.spyOn(process.stderr, "write").mockImplementation(writeTo("stderr")),
    vi.spyOn(console, "log").mockImplementation(printTo("stdout")),
    vi.spyOn(console, "error").mockImplementation(printTo("stderr")),
  ];
  const variables = Object.keys(env).map((name) => [name, process.env[name]]);
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  try {
    await runProgram(args);
    return { status: process.exitCode ?? 0, ...output };
  } finally {
    process.exitCode = undefined;
    for (const [name, value] of variables) vi.stubEnv(name, value);
    for (const spy of spies) spy.mockRestore();
  }
}
