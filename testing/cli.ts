import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished } from "vitest";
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

export function runCli(args, env) {
  return startCli(args, env).result;
}
