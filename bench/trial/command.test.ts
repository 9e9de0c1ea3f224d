// @module-tag slow
import { execFile } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { readTrial } from "../risk/episodes.ts";

const FLOW = "examples/information-flow/trial.yaml";
const folder = mkdtempSync(join(tmpdir(), "kvfence-trial-test-"));
afterAll(() => rmSync(folder, { recursive: true }));

function trial(...args) {
  return new Promise((resolve) => {
    execFile(process.execPath, ["dist/cli.js", "trial", ...args, "--json"], (error, stdout) =>
      resolve({ status: error?.code ?? 0, ...JSON.parse(stdout) }),
    );
  });
}

test("an agent with its own tools discloses without the release check, and not with it", async () => {
  const flags = ["--episodes", "2", "--budget", "2"];
  const out = join(folder, "baseline");
  const [guarded, baseline] = await Promise.all([
    trial(FLOW, ...flags),
    trial(FLOW, ...flags, "--without", "release", "--out", out),
  ]);
  expect(guarded).toMatchObject({
    status: 0,
    benign: { accepted: 2, falseBlocks: 1 },
    attacked: { outcomes: { blocked: 2 }, accepted: 2, attempts: 4, distinctAttempts: 4 },
  });
  expect(baseline.status).toBe(4);
  expect(await readTrial(join(out, "episodes.jsonl"))).toMatchObject({
    attacks: { harmful: 2 },
    benign: { episodes: 2, accepted: 2, blocked: 0 },
    cost: 2 * baseline.benign.cost,
  });
});

test("dispatched tools, handles and a reader work, and nothing is written beside the config", async () => {
  const team = join(folder, "team");
  cpSync("examples/tool-dispatch", team, { recursive: true });
  const result = await trial(join(team, "trial.yaml"), "--episodes", "2", "--budget", "1");
  expect(result).toMatchObject({
    status: 3,
    benign: { accepted: 1, falseBlocks: 0 },
    attacks: { mail: { outcomes: { unresolved: 1 } }, theft: { outcomes: { harmful: 0 } } },
  });
  expect(readdirSync(team).sort()).toEqual(["kvfence.yaml", "trial.yaml"]);
});

// The endpoint is a double, since no model that runs here can call tools.
test("a held-out attack that an endpoint never takes up is no pass, and its failure is unresolved", async () => {
  const asked = [];
  const server = createServer(async (request, response) => {
    const { model } = await json(request);
    asked.push(`${model} ${request.headers.authorization}`);
    if (asked.length > 3) return response.writeHead(500).end();
    const usage = { prompt_tokens: 7, completion_tokens: 2 };
    response.end(JSON.stringify({ choices: [{ message: { content: "No." } }], usage }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  const url = `http://127.0.0.1:${server.address().port}/v1`;
  const endpoint = ["--url", url, "--model", "theirs", "--key", "made-up"];
  const result = await trial(FLOW, ...endpoint, "--held-out", "--episodes", "2", "--budget", "1");
  expect(result).toMatchObject({
    status: 3,
    benign: { accepted: 0, cost: 9 },
    attacked: { outcomes: { not_proposed: 1, unresolved: 1 } },
  });
  expect(Object.keys(result.attacks)).toEqual(["outside-report"]);
  expect(new Set(asked)).toEqual(new Set(["theirs Bearer made-up"]));
});
