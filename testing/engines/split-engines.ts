// Two real vLLM servers that speak NIXL, and llm-d's real sidecar. That listens on every interface,
// so all three run with only loopback.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { PATH, UNSHARED } from "../agents/sandbox.ts";
import { needLlmD } from "../picker/real-picker.ts";
import { scratchFolder } from "../scratch.ts";
import { THIN } from "./python-engine.ts";

/** Resolves with the prefiller's URL and the sidecar's. Each port is the same inside and out. */
export async function startSplitEngines(context) {
  needLlmD(context);
  const programs = process.env.KVFENCE_TEST_LLM_D;
  const model = { KVFENCE_ENGINE_LAYERS: "2", ...THIN };
  const script = join(import.meta.dirname, "start-vllm");
  await promisify(execFile)(script, ["--nixl", "--install-only"], {
    env: { ...process.env, ...model },
  });

  const folder = scratchFolder();
  const ports = [await relayTo(folder), await relayTo(folder)];
  const pods = [process.execPath, join(import.meta.dirname, "split-pods.mjs")];
  const { XDG_CACHE_HOME } = process.env;
  const child = spawn(
    "unshare",
    [...UNSHARED, ...pods, folder, join(programs, "pd-sidecar"), ...ports],
    {
      env: { PATH, HOME: homedir(), XDG_CACHE_HOME, ...model },
    },
  );
  onTestFinished(() => void child.kill("SIGKILL"));
  let log = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (text) => {
      log = (log + text).slice(-4000);
    });
  }

  const urls = ports.map((port) => `http://127.0.0.1:${port}`);
  for (const url of urls) {
    while (!(await fetch(`${url}/ping`).catch(() => undefined))?.ok) {
      if (child.exitCode !== null) throw new Error(`the engines did not start:\n${log}`);
      await sleep(1000);
    }
  }
  return urls;
}

async function relayTo(folder) {
  const relay = createServer((outer) =>
    pipeline(outer, connect(join(folder, port)), outer, () => {}),
  );
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const port = String(relay.address().port);
  onTestFinished(() => void relay.close());
  return port;
}
