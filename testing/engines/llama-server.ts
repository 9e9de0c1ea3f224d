import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { freePort } from "../http-server.ts";
import { missing, needProgram } from "../prerequisites.ts";

export const ENGINE_KEY = "the-engine-key-for-tests";

const RECOMMENDED_FLAGS = "--ctx-size 16384 --parallel 4 --slot-prompt-similarity 0.9".split(" ");

/** A model with next to no arithmetic to do, if there is one, for tests that time no hit. */
export const THIN_GGUF = process.env.KVFENCE_TEST_THIN_GGUF;

/** A real `llama-server` until the test ends. `onlyFlags` replaces those that the manual recommends. */
export async function startLlamaServer(
  context,
  { port, model: givenModel, flags = [], onlyFlags = [...RECOMMENDED_FLAGS, ...flags] } = {},
) {
  needProgram(context, "llama-server");
  const model =
    givenModel ??
    process.env.KVFENCE_TEST_GGUF ??
    missing(context, "KVFENCE_TEST_GGUF names no model file");
  const ownPort = port ?? (await freePort());
  const settings = ["--model", model, "--port", String(ownPort), "--api-key", ENGINE_KEY];
  const child = spawn(
    "llama-server",
    ["--host", "127.0.0.1", "--threads", "1", ...settings, ...onlyFlags],
    {
      stdio: "ignore",
    },
  );
  const exited = once(child, "exit");
  const stop = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  onTestFinished(stop);

  const url = `http://127.0.0.1:${ownPort}`;
  while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
    if (child.exitCode !== null || child.signalCode !== null)
      throw new Error("llama-server did not start");
    await sleep(50);
  }
  return { url, port: ownPort, pid: child.pid, stop };
}
