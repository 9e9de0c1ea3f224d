// @module-tag slow
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { runCli } from "../../testing/cli.ts";
import { ENGINE_KEY, startLlamaServer } from "../../testing/engines/llama-server.ts";
import { keyOf, openGateway } from "../../testing/gateway.ts";
import { freePort, serveHttp } from "../../testing/http-server.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const SMALL = "--model m --prompt-tokens 256 --output-tokens 64 --rounds 1".split(" ");
const rates = (url, flags, env) =>
  runCli(["bench", "rates", "--url", url, ...SMALL, ...flags], env);
const USAGE = { prompt_tokens: 256, completion_tokens: 64 };

/** An engine that runs one request at a time, and answers any other with `whenBusy`. */
async function serveOneAtATime({ whenBusy, usage = USAGE }) {
  const bodies = [];
  let isBusy = false;
  const { url } = await serveHttp(async (request, response) => {
    const body = await json(request);
    bodies.push(body);
    if (isBusy) return whenBusy(response);
    isBusy = true;
    const send = (chunk) => response.write(`data: ${JSON.stringify(chunk)}\n\n`);
    for (let token = 0; token < body.max_tokens; token++) {
      send({ choices: [{ delta: { content: "a" } }] });
      await sleep(10);
    }
    isBusy = false;
    send({ choices: [{ finish_reason: "length" }], usage });
    response.end();
  });
  return { url, bodies };
}

test("the tiny worker is measured on prompts that miss, and a plan reads the file", async () => {
  const gateway = await openGateway();
  onTestFinished(gateway.close);
  const out = scratchFolder();
  const flags = ["--batch-size", "2", "1", "--output-tokens", "400", "--out", out];
  const run = await rates(gateway.url, flags, { KVFENCE_ENGINE_KEY: keyOf("alice") });
  expect(run).toMatchObject({ status: 0, stderr: expect.stringContaining("Batch of 2: round 1") });
  expect(run.stdout).toMatch(/^[12] \(chosen\)/m);

  const path = join(out, "rates.json");
  const { batches, batchSize, worker } = JSON.parse(readFileSync(path, "utf8"));
  expect(batches.map((batch) => batch.batchSize)).toEqual([1, 2]);
  expect(batches[batchSize - 1]).toMatchObject(worker);
  for (const batch of batches) {
    expect(Math.abs(batch.promptTokens - 256)).toBeLessThan(8);
    expect(batch.cachedTokens).toBeLessThan(32);
    expect(batch.outputTokens).toBe(400);
    expect(batch.streamTps * batch.batchSize).toBeCloseTo(batch.decodeTps);
  }
  const plan = "plan --sessions 9 --context-tokens 64 --public-tokens 32 --bench-result".split(" ");
  expect(await runCli([...plan, path])).toMatchObject({ status: 0 });
});

test("llama.cpp is measured up to its four slots, and no further", OUTSIDE, async (context) => {
  const { url } = await startLlamaServer(context);
  const flags = "--batch-size 4 5 --prompt-tokens 64 --output-tokens 96 --json".split(" ");
  const run = await rates(url, ["--key", ENGINE_KEY, ...flags]);
  const { batches, warnings } = JSON.parse(run.stdout);
  expect(batches.map((batch) => batch.batchSize)).toEqual([4]);
  expect(warnings[0]).toContain("did not decode 5 requests at once");
});

test("a batch that the engine refuses ends the run, and the smaller ones are kept", async () => {
  const engine = await serveOneAtATime({ whenBusy: (response) => response.writeHead(429).end() });
  const run = await rates(engine.url, ["--json", "--extra-body", '{"ignore_eos":null,"seed":1}']);
  const { batches, warnings } = JSON.parse(run.stdout);
  expect(batches).toMatchObject([{ batchSize: 1 }]);
  expect(warnings[0]).toMatch(/Stopped at a batch of 4: .* answered 429/);
  expect(engine.bodies[0]).toMatchObject({ seed: 1 });
  expect(engine.bodies[0]).not.toHaveProperty("ignore_eos");
  const openings = engine.bodies.map(({ messages }) => messages[0].content.slice(0, 40));
  expect(new Set(openings).size).toBe(openings.length);
});

test("an engine without usage is refused, not estimated", async () => {
  const engine = await serveOneAtATime({ usage: null });
  const run = await rates(engine.url, []);
  expect(run.stderr).toContain("reports no token usage");
  expect(run.status).not.toBe(0);
});

test("an engine that never answers is given up on", async () => {
  const { url } = await serveHttp(() => {});
  expect((await rates(url, ["--max-seconds", "1"])).stderr).toContain("raise --max-seconds");
});

test("an engine that is down is named", async () => {
  const url = `http://127.0.0.1:${await freePort()}`;
  expect((await rates(url, [])).stderr).toContain(`no reply from ${url}: ECONNREFUSED`);
});

test.each([
  [401, [], "does not accept the key"],
  [400, [], "Lower --prompt-tokens"],
  [200, ["--batch-size", "0"], "Expected a whole number from 1 to 1024"],
  [200, ["--key", "two words"], "the key has a space"],
  [200, ["--extra-body", "[]"], "must be a JSON object"],
])("an answer of %d with the flags %j says: %s", async (status, flags, message) => {
  const { url } = await serveHttp((_, response) => response.writeHead(status).end());
  expect(await rates(url, flags)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(message),
  });
});
