import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../proto/input/input-error.ts";

export const LOOPBACK = "127.0.0.1";

const START_TIMEOUT_MS = 300_000;
const POLL_INTERVAL_MS = 100;
const KEPT_LOG_CHARACTERS = 1000;

export interface ServerProgram<Greeting> {
  readonly program: string;
  readonly args: readonly string[];
  readonly env: NodeJS.ProcessEnv;
  /** Completes "it could not", in the error. */
  readonly purpose: string;
  /** Rejects, or gives nothing, until the server is ready. */
  greet(): Promise<Greeting | undefined>;
}

/** Runs another project's server until it is ready. It is killed when this process ends. */
export async function startServerProgram<Greeting>(
  server: ServerProgram<Greeting>,
): Promise<{ readonly greeting: Greeting; stop(): Promise<void> }> {
  const { program, args, env, purpose } = server;
  const child = spawn(program, args, { stdio: ["ignore", "ignore", "pipe"], env });
  let log = "";
  const note = (text: unknown): void => {
    log = `${log}${text}`.slice(-KEPT_LOG_CHARACTERS);
  };
  child.on("error", note).stderr.on("data", note);
  const closed = new Promise((resolve) => child.once("close", resolve));
  const kill = (): boolean => child.kill("SIGKILL");
  process.once("exit", kill);

  const stop = async (): Promise<void> => {
    process.off("exit", kill);
    kill();
    await closed;
  };
  const endMs = performance.now() + START_TIMEOUT_MS;
  while (child.exitCode === null && child.signalCode === null && performance.now() < endMs) {
    const greeting = await server.greet().catch(() => undefined);
    if (greeting) return { greeting, stop };
    await sleep(POLL_INTERVAL_MS);
  }
  await stop();
  throw new InputError(`${program} could not ${purpose}:\n${log.trim()}`);
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, LOOPBACK);
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** A greeting that asks only for a connection. */
export async function connectTo(port: number): Promise<true> {
  const socket = connect(port, LOOPBACK);
  await once(socket, "connect");
  socket.destroy();
  return true;
}
