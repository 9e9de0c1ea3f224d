// The gateway is a process that gets real signals. The engine is a double that can hold a stream open.

import { expect, test } from "vitest";
import { modelsAt } from "../../testing/engines/fake-engine.ts";
import { startPacedEngine } from "../../testing/engines/paced-engine.ts";
import { say } from "../../testing/gateway.ts";
import { countsOf, endingOf, streamLoad, streamOutcome, times } from "../../testing/load.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../testing/served-gateway.ts";
import { SLOW } from "../../testing/slow.ts";

async function setUp(limits) {
  const engine = await startPacedEngine();
  const path = writeConfig(scratchFolder(), { limits, models: modelsAt("vllm", [engine.url]) });
  return { engine, gateway: await serveGateway(path) };
}

test(
  "SIGTERM fails /readyz while still serving, then refuses, and cuts off no stream",
  SLOW,
  async () => {
    const { engine, gateway } = await setUp({ drainDelayMs: 2500 });
    const load = streamLoad(gateway, "alice");
    const held = times(20, () => streamOutcome(gateway, "bob", "<hold>"));
    await expect.poll(() => engine.held.length).toBe(20);
    expect(await gateway.statusOf("/readyz")).toBe(200);

    gateway.child.kill("SIGTERM");
    await expect.poll(() => gateway.statusOf("/readyz")).toBe(503);
    expect((await gateway.chat("zoe", say("hi"))).headers.get("connection")).toBe("close");
    await expect.poll(() => load.outcomes).toContain("shutting_down");
    expect(await gateway.statusOf("/healthz")).toBe(200);
    await load.stop();
    engine.releaseAll();

    expect(countsOf(await Promise.all(held))).toEqual({ ok: 20 });
    expect(new Set(load.outcomes)).toEqual(new Set(["ok", "shutting_down"]));
    expect((await gateway.result).status).toBe(0);
  },
);

test(
  "at the deadline, a stream ends with an error event, and a waiting request with a 503",
  SLOW,
  async () => {
    const { engine, gateway } = await setUp({
      drainTimeoutMs: 200,
      maxRequestsPerParty: 2,
      maxRequests: 2,
    });
    const stream = await gateway.post("alice", { messages: say("<hold>"), stream: true });
    const waiting = times(2, () => gateway.post("alice", { messages: say("<mute>") }));
    await expect.poll(() => gateway.metric("open_requests")).toBe(3);
    await expect.poll(() => engine.held.length).toBe(2);

    gateway.child.kill("SIGTERM");
    expect([stream.status, (await endingOf(stream)).outcome]).toEqual([200, "shutting_down"]);
    expect((await Promise.all(waiting)).map(({ status }) => status)).toEqual([503, 503]);
    expect((await gateway.result).status).toBe(0);
  },
);
