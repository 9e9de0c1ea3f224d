import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { InputError } from "../../proto/input/input-error.ts";
import { ChatEndpoint } from "../chat-endpoint.ts";
import { randomKey } from "../gateway-process.ts";
import { type Ask, askOf } from "./asking.ts";

const HOST = "127.0.0.1";
const START_TIMEOUT_MS = 300_000;
const POLL_INTERVAL_MS = 100;
const KEPT_LOG_CHARACTERS = 1000;

export interface LlamaSettings {
  readonly program: string;
  readonly gguf: string;
  readonly threads: number;
  readonly slots: number;
  readonly slotTokens: number;
}

/** llama.cpp's server on loopback, idle between measurements. */
export interface LlamaServer {
  readonly version: string;
  readonly ask: Ask;
  stop(): Promise<void>;
}

export async function startLlamaServer(settings: LlamaSettings): Promise<LlamaServer> {
  const { program, gguf, threads, slots, slotTokens } = settings;
  const key = randomKey();
  const port = await freePort();
  const flags = {
    "--model": gguf,
    "--host": HOST,
    "--port": port,
    "--threads": threads,
    "--parallel": slots,
    "--ctx-size": slots * slotTokens,
    // Saving idle slots to host memory would cost it time, and nothing is asked twice.
    "--cache-ram": 0,
  };
  const child = spawn(program, Object.entries(flags).flat().map(String), {
    stdio: ["ignore", "ignore", "pipe"],
    env: { ...process.env, LLAMA_API_KEY: key },
  });
  let log = "";
  const note = (text: unknown): void => {
    log = `${log}${text}`.slice(-KEPT_LOG_CHARACTERS);
  };
  child.on("error", note).stderr.on("data", note);
  const closed = new Promise((resolve) => child.once("close", resolve));
  const kill = (): boolean => child.kill("SIGKILL");
  process.once("exit", kill);

  const endpoint = new ChatEndpoint(`http://${HOST}:${port}`, "model");
  const stop = async (): Promise<void> => {
    process.off("exit", kill);
    kill();
    await Promise.all([closed, endpoint.close()]);
  };
  const endMs = performance.now() + START_TIMEOUT_MS;
  while (child.exitCode === null && child.signalCode === null && performance.now() < endMs) {
    const version = await versionAt(endpoint.root, key).catch(() => undefined);
    if (version) return { version, ask: askOf(endpoint, key, { cache_prompt: false }), stop };
    await sleep(POLL_INTERVAL_MS);
  }
  await stop();
  throw new InputError(`${program} could not serve ${gguf}:\n${log.trim()}`);
}

/** Undefined while the model loads. */
async function versionAt(root: string, key: string): Promise<string | undefined> {
  const { body } = await request(`${root}/props`, {
    headers: { authorization: `Bearer ${key}` },
    reset: true,
  });
  const { build_info: build } = (await body.json()) as { build_info?: string };
  return build && `llama.cpp ${build}`;
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, HOST);
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}
