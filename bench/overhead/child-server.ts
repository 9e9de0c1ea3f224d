import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import { messageOf } from "../../proto/input/input-error.ts";
import { packageFile } from "../../proto/support/package-files.ts";

/** Longer than any pause in a run, so that no connection closes just as it is reused. */
const KEEP_ALIVE_MS = 600_000;
const BACKLOG = 4096;

export interface ChildServer {
  readonly url: string;
  readonly pid: number;
  stop(): Promise<void>;
}

type Handler = (path: string, body: Buffer, response: ServerResponse) => void | Promise<void>;

/** Runs a file that calls `serveParent`, until it listens. */
export async function startChildServer(file: `#${string}`, argument: string): Promise<ChildServer> {
  const child = spawn(process.execPath, [packageFile(file), argument], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  const stop = async (): Promise<void> => {
    child.kill();
    await exited;
  };
  for await (const url of createInterface(child.stdout)) {
    return { url, pid: Number(child.pid), stop };
  }
  throw new Error(`the ${file.slice(1)} process did not start`);
}

/** The child's side: serves on loopback, and prints its URL. */
export function serveParent(port: number, handle: Handler): void {
  // The pipe closes however the parent ends, even by SIGKILL.
  process.stdin.once("end", () => process.exit()).resume();

  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, (request, response) => {
    const chunks: Buffer[] = [];
    request.on("data", (chunk: Buffer) => chunks.push(chunk));
    request.on("end", async () => {
      try {
        await handle(request.url ?? "", Buffer.concat(chunks), response);
      } catch {
        response.destroy();
      }
    });
  });
  server.once("error", (error) => {
    console.error(`kvfence: ${messageOf(error)}`);
    process.exit(1);
  });
  server.listen({ port, host: "127.0.0.1", backlog: BACKLOG }, () => {
    console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
}
