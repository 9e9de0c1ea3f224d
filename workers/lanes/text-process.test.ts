import { execFileSync } from "node:child_process";
import { expect, onTestFinished, test } from "vitest";
import { startCli } from "../../testing/cli.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";
import { readGenerationConfig } from "../model/generation-config.ts";
import { writeTinyModel } from "../model/tiny.ts";
import { TextProcess } from "./text-process.ts";

async function startText() {
  const folder = scratchFolder();
  await writeTinyModel(folder);
  const text = await TextProcess.start({
    folder,
    contextTokens: 512,
    ...readGenerationConfig(folder),
  });
  onTestFinished(() => text.destroy());
  return text;
}

test("a lane's prompt is tokenised only while the lane may run", SLOW, async () => {
  const [paused, running] = await Promise.all([startText(), startText()]);
  const { signal } = new AbortController();
  const encode = (text) => text.encode(["t"], { kind: "text", text: "abc" }, signal);
  const waiting = encode(paused);
  running.allow(true);
  for (let count = 0; count < 50; count++) await encode(running);
  expect(paused.isBusy).toBe(true);

  paused.allow(true);
  expect(await waiting).toEqual([97, 98, 99]);
});

/** Processes that have not ended. */
function processes() {
  const lines = execFileSync("ps", ["-A", "-o", "pid=,ppid=,stat="], { encoding: "utf8" })
    .trim()
    .split("\n");
  const rows = lines.map((line) => line.trim().split(/\s+/));
  return rows
    .filter(([, , state]) => !state.startsWith("Z"))
    .map(([pid, parent]) => ({ pid, parent }));
}

async function startWorker() {
  const flags = "worker --source tiny --lanes 1 --context-tokens 512 --listen 127.0.0.1:0";
  const cli = startCli(flags.split(" "), { KVFENCE_WORKER_TOKEN: "the-worker-token-for-tests" });
  await cli.waitFor(/127\.0\.0\.1:\d+/);
  const children = processes().filter(({ parent }) => parent === String(cli.child.pid));
  expect(children.length).toBeGreaterThanOrEqual(2);
  return { cli, children };
}

test("a worker that is killed leaves no paused process behind", SLOW, async () => {
  const { cli, children } = await startWorker();
  cli.child.kill("SIGKILL");
  const survivors = () =>
    processes().filter(({ pid }) => children.some((child) => child.pid === pid));
  await expect.poll(survivors).toEqual([]);
});

test("a worker ends as soon as a lane's process is killed, and says why", SLOW, async () => {
  const { cli, children } = await startWorker();
  process.kill(Number(children[0].pid), "SIGKILL");
  expect((await cli.result).stderr).toContain("a lane's text process ended (SIGKILL)");
});
