import { request } from "undici";
import { ChatEndpoint } from "../chat-endpoint.ts";
import { randomKey } from "../gateway-process.ts";
import { freePort, LOOPBACK, startServerProgram } from "../server-program.ts";
import { type Ask, askOf } from "./asking.ts";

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
    "--host": LOOPBACK,
    "--port": port,
    "--threads": threads,
    "--parallel": slots,
    "--ctx-size": slots * slotTokens,
    // Saving idle slots to host memory would cost it time, and nothing is asked twice.
    "--cache-ram": 0,
  };
  const root = `http://${LOOPBACK}:${port}`;
  const server = await startServerProgram({
    program,
    args: Object.entries(flags).flat().map(String),
    env: { ...process.env, LLAMA_API_KEY: key },
    purpose: `serve ${gguf}`,
    greet: () => versionAt(root, key),
  });
  const endpoint = new ChatEndpoint(root, "model");
  return {
    version: server.greeting,
    ask: askOf(endpoint, key, { cache_prompt: false }),
    stop: () => server.stop().then(() => endpoint.close()),
  };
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
