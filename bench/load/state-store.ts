import { randomKey } from "../gateway-process.ts";
import type { Rig } from "../overhead/rig.ts";
import { connectTo, freePort, LOOPBACK, startServerProgram } from "../server-program.ts";

/** The keys of a config that make several gateways one service. */
export interface SharedState {
  readonly state: string;
  readonly secret: string;
}

/** Runs `valkey-server` from the PATH, on loopback, with nothing saved. */
export async function startStateStore(rig: Rig): Promise<SharedState> {
  const port = await freePort();
  const server = await startServerProgram({
    program: "valkey-server",
    args: ["--bind", LOOPBACK, "--port", String(port), "--save", ""],
    env: process.env,
    purpose: "serve the gateways' state",
    greet: () => connectTo(port),
  });
  rig.own(server);
  return { state: `redis://${LOOPBACK}:${port}`, secret: randomKey() };
}
