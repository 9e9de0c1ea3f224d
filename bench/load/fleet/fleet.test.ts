// @module-tag outside
import { expect, test } from "vitest";
import { runCliProcess } from "../../../testing/cli.ts";
import { needProgram } from "../../../testing/prerequisites.ts";

test("fleet answers every caller under each way of routing", async (context) => {
  needProgram(context, "valkey-server");
  const args = "bench load fleet --gateways 1 --window 1 --json".split(" ");
  const { status, stdout, stderr } = await runCliProcess(args);
  expect(status, stderr + stdout).toBe(0);

  const { routings, p99LagMs } = JSON.parse(stdout).scenarios.fleet;
  // No reply takes as little as the window, so the 72 agents and 12 chats each have one turn.
  expect(routings).toMatchObject(
    ["kvfence", "opening-hash", "least-requests"].map((name) => ({ name, outcomes: { ok: 84 } })),
  );
  expect(p99LagMs).toBeTypeOf("number");
});
