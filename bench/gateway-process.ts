import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { request } from "undici";
import { escapeVariables } from "../proto/config/variables.ts";
import { InputError } from "../proto/input/input-error.ts";
import { packageFile } from "../proto/support/package-files.ts";
import { TINY_SOURCE } from "../proto/worker/settings.ts";
import { ChatEndpoint } from "./chat-endpoint.ts";

const EXIT_ON_SIGINT = 130;
const EXIT_ON_SIGTERM = 143;

export interface GatewayProcess {
  readonly url: string;
  readonly pid: number;
  readonly secret: string;
  /** For its model named `model`. */
  readonly endpoint: ChatEndpoint;
  /** The sum of a metric's series whose labels include `label`. */
  metric(name: string, label: string): Promise<number>;
  stop(): Promise<void>;
}

export interface GatewayOptions {
  /** Writes the decision log to a file that is deleted with the gateway. */
  readonly logsDecisions?: boolean;
  readonly nodeFlags?: readonly string[];
  /** The `cli.js` of another build. */
  readonly cli?: string;
  /** For gateways that share a state store. It replaces the config's, and is new by default. */
  readonly secret?: string;
}

export function randomKey(): string {
  return randomBytes(24).toString("base64url");
}

/** A model entry whose folder, if it names one, is found from the config's own folder too. */
export function embeddedModel(source: string, settings: object): object {
  const isFolder = source !== TINY_SOURCE && existsSync(source);
  return { engine: "embedded", source: isFolder ? resolve(source) : source, ...settings };
}

/** The gateway has ended by the time this settles. */
export async function withGateway<Result>(
  config: object,
  use: (gateway: GatewayProcess) => Promise<Result>,
): Promise<Result> {
  const gateway = await startGatewayProcess(config);
  return use(gateway).finally(gateway.stop);
}

/** Runs `kvfence serve` on a free loopback port, until it is ready. */
export async function startGatewayProcess(
  config: object,
  { logsDecisions = false, nodeFlags = [], cli, secret = randomKey() }: GatewayOptions = {},
): Promise<GatewayProcess> {
  const folder = await mkdtemp(join(tmpdir(), "kvfence-bench-"));
  const path = join(folder, "config.json");
  const admin = { listen: "127.0.0.1:0", key: randomKey() };
  const own = {
    listen: "127.0.0.1:0",
    admin,
    secret,
    logLevel: "error",
    ...(logsDecisions && { decisionLog: join(folder, "decisions.jsonl") }),
  };
  await writeFile(path, escapeVariables(JSON.stringify({ ...config, ...own })), { mode: 0o600 });

  const args = [...nodeFlags, cli ?? packageFile("#cli"), "serve", "--config", path];
  const child = spawn(process.execPath, args, {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  const kill = (): boolean => child.kill("SIGTERM");
  const abandon = (): void => {
    kill();
    rmSync(folder, { recursive: true, force: true });
  };
  // Dying of a signal skips the exit handlers, which would leave the child and its folder behind.
  const interrupt = (): never => process.exit(EXIT_ON_SIGINT);
  const terminate = (): never => process.exit(EXIT_ON_SIGTERM);
  process.once("exit", abandon).once("SIGINT", interrupt).once("SIGTERM", terminate);
  const stop = async (): Promise<void> => {
    process.off("exit", abandon).off("SIGINT", interrupt).off("SIGTERM", terminate);
    kill();
    await exited;
    await rm(folder, { recursive: true, force: true });
  };

  try {
    const urls: string[] = [];
    for await (const line of createInterface(child.stdout)) {
      urls.push(...(/http:\S+/.exec(line) ?? []));
      const [url = "", adminUrl = ""] = urls;
      if (line === "Ready.") {
        const endpoint = new ChatEndpoint(url, "model");
        return {
          url,
          pid: Number(child.pid),
          secret,
          endpoint,
          stop: () => endpoint.close().then(stop),
          metric: (...query) => readMetric(adminUrl, admin.key, ...query),
        };
      }
      if (line.startsWith("No model")) kill();
    }
    await exited;
    const Failure = child.exitCode === 2 ? InputError : Error;
    throw new Failure("the gateway under test did not start");
  } catch (error) {
    await stop();
    throw error;
  }
}

async function readMetric(
  adminUrl: string,
  key: string,
  name: string,
  label: string,
): Promise<number> {
  const { body } = await request(`${adminUrl}/metrics`, {
    headers: { authorization: `Bearer ${key}` },
    reset: true,
  });
  return (await body.text())
    .split("\n")
    .filter((line) => line.startsWith(`kvfence_${name}{`) && line.includes(label))
    .reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}
