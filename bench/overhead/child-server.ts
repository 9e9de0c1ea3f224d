import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { answerParent, startChild } from "../../proto/threads/child.ts";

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
  const name = `the ${file.slice(1)} process`;
  const child = startChild<{ listen(): string }>(name, file, { args: [argument] });
  try {
    return { url: await child.rpc.listen(), pid: Number(child.process.pid), stop: child.stop };
  } catch (error) {
    await child.stop();
    throw error;
  }
}

/** The child's side, which serves on loopback. */
export function serveParent(port: number, handle: Handler): void {
  answerParent({ listen: async () => (await serveOnLoopback(port, handle)).url });
}

/** Serves in this process. A handler that throws loses its connection. */
export async function serveOnLoopback(
  port: number,
  handle: Handler,
): Promise<Omit<ChildServer, "pid">> {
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
  await once(server.listen({ port, host: "127.0.0.1", backlog: BACKLOG }), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    async stop() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}
