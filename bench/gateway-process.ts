import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { InputError } from "../proto/input-error.ts";
import { packageFile } from "../proto/package-files.ts";

export interface GatewayProcess {
  readonly url: string;
  stop(): Promise<void>;
}

export function randomKey(): string {
  return randomBytes(24).toString("base64url");
}

/** Runs `kvfence serve` on a free loopback port, with a secret of its own, until it is ready. */
export async function startGatewayProcess(config: object): Promise<GatewayProcess> {
  const folder = await mkdtemp(join(tmpdir(), "kvfence-bench-"));
  const path = join(folder, "config.json");
  const own = { listen: "127.0.0.1:0", secret: randomKey(), logLevel: "error" };
  await writeFile(path, JSON.stringify({ ...config, ...own }), { mode: 0o600 });

  const child = spawn(process.execPath, [packageFile("#cli"), "serve", "--config", path], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  const kill = (): boolean => child.kill("SIGTERM");
  process.once("exit", kill);
  const stop = async (): Promise<void> => {
    process.off("exit", kill);
    kill();
    await exited;
  };

  try {
    let url = "";
    for await (const line of createInterface(child.stdout)) {
      url ||= /http:\S+/.exec(line)?.[0] ?? "";
      if (line === "Ready.") return { url, stop };
      if (line.startsWith("No model")) kill();
    }
    await exited;
    const Failure = child.exitCode === 2 ? InputError : Error;
    throw new Failure("the gateway under test did not start");
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
