import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "../http-server.ts";
import { missing } from "../prerequisites.ts";
import { ENGINE_KEY } from "./llama-server.ts";

/** Each is several gigabytes to install, so it runs only where it is asked for. */
export const isEngineWanted = (engine) =>
  (process.env.KVFENCE_TEST_ENGINES ?? "").split(",").includes(engine);

export const PLUGIN_FLAG = "--scheduler-cls=kvfence_vllm.scheduler.FencedScheduler";

/** The environment of an engine with next to no arithmetic to do, for tests that time no hit. */
export const THIN = { KVFENCE_ENGINE_THIN: "1" };

export function callEngine(url, path, body, key = ENGINE_KEY) {
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  return fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) });
}

/** A real vLLM or SGLang with two layers of SmolLM2. It takes a minute to start, so tests share it. */
export function sharedEngine(engine, flags = [], env = {}) {
  let started;
  let child;
  let log = "";

  async function start() {
    const port = await freePort();
    const script = join(import.meta.dirname, `start-${engine}`);
    child = spawn(script, ["--port", String(port), "--api-key", ENGINE_KEY, ...flags], {
      env: { ...process.env, KVFENCE_ENGINE_LAYERS: "2", ...env },
    });
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        log = (log + text).slice(-4000);
      });
    }
    const url = `http://127.0.0.1:${port}`;
    while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
      if (child.exitCode !== null) throw new Error(`${engine} did not start:\n${log}`);
      await sleep(250);
    }
    return { engine, urls: [url], apiKey: ENGINE_KEY };
  }

  return {
    /** A config's entry for it. */
    entry(context) {
      if (!isEngineWanted(engine)) missing(context, `KVFENCE_TEST_ENGINES does not list ${engine}`);
      started ??= start();
      return started;
    },
    pid: () => child.pid,
    async stop() {
      if (child === undefined || child.exitCode !== null) return;
      child.kill("SIGTERM");
      await once(child, "exit");
    },
  };
}
