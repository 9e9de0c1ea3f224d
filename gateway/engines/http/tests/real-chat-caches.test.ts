// @module-tag heavy
// A double records what the gateway sends, and SGLang's own code then renders it.

import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import { isEngineWanted } from "../../../../testing/engines/python-engine.ts";
import { gatewayForTest, say } from "../../../../testing/gateway.ts";
import { missing } from "../../../../testing/prerequisites.ts";

const ENGINES = join(import.meta.dirname, "../../../../testing/engines");

/** The engine's copies of one chat from a caller, a stranger and the caller again. */
async function sentBodies() {
  const engine = await startFakeEngine({});
  const gateway = await gatewayForTest({ models: modelsAt("sglang", [engine.url]) });
  const bodies = [];
  for (const name of ["alice", "zoe", "alice"]) {
    await (await gateway.post(name, { messages: say("CUE") })).text();
    bodies.push(engine.requestsWith("CUE").at(-1).body);
  }
  return bodies;
}

test("stock SGLang finds a chat tokenized only for its owner", async (context) => {
  if (!isEngineWanted("sglang")) missing(context, "KVFENCE_TEST_ENGINES does not list sglang");
  const sent = await sentBodies();
  const bare = sent.map(({ chat_template_kwargs, ...body }) => body);
  const { stdout } = await promisify(execFile)(join(ENGINES, "sglang-python"), [
    join(ENGINES, "sglang_render.py"),
    JSON.stringify({ sent, bare }),
  ]);
  const { jinja, python } = JSON.parse(stdout.trim().split("\n").at(-1));

  const each = (outcomes, field) => outcomes.map((outcome) => outcome[field]);
  for (const { sent, bare } of [jinja, python]) {
    expect(each(bare, "isHit")).toEqual([false, true, true]);
    expect(each(sent, "isHit")).toEqual([false, false, true]);
    expect(each(sent, "tokens")).toEqual(each(bare, "tokens"));
  }
  expect(each(python.bare, "keepsMessages")).toEqual([true, true, true]);
  expect(each(python.sent, "keepsMessages")).toEqual([false, false, false]);
});
