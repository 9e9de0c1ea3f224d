// @module-tag heavy
// The plan's hit ratios beside those of real vLLM, whose pool is too small for the workload.
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { freshText } from "../../proto/support/filler-text.ts";
import { seededRandom } from "../../proto/support/seeded-random.ts";
import { runCli } from "../../testing/cli.ts";
import { sharedEngine } from "../../testing/engines/python-engine.ts";
import { gatewayForTest, say, user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const POOL_TOKENS = 4096;
const BLOCK_TOKENS = 16;
const USERS = Array.from({ length: 24 }, (_, index) => `user${index}`);
const REQUESTS = 200;
const MAX_TURNS = 5;
const SYSTEM = freshText(200, seededRandom("system"));

const vllm = sharedEngine("vllm", [
  "--max-model-len=1024",
  // vLLM keeps one block back.
  `--num-gpu-blocks-override=${POOL_TOKENS / BLOCK_TOKENS + 1}`,
]);
afterAll(() => vllm.stop());

/** Users take turns at random, some far more often than others. */
async function measuredRatio(context, changes) {
  const gateway = await gatewayForTest({
    models: { m: { ...(await vllm.entry(context)), plugin: "off" } },
    keys: USERS.map((name) => user(name)),
    ...changes,
  });
  const random = seededRandom("turns");
  const histories = new Map();
  const totals = { prompt: 0, cached: 0 };
  for (let count = 0; count < REQUESTS; count++) {
    const name = USERS[Math.floor(USERS.length * random() ** 2)];
    const earlier = histories.get(name) ?? [];
    const turns = [
      ...(earlier.length < 2 * MAX_TURNS ? earlier : []),
      ...say(freshText(90, random)),
    ];
    const reply = await gateway.chat(name, [{ role: "system", content: SYSTEM }, ...turns]);
    histories.set(name, [...turns, { role: "assistant", content: reply.text }]);
    totals.prompt += reply.prompt;
    totals.cached += reply.cached ?? 0;
  }
  await gateway.close();
  return totals.cached / totals.prompt;
}

async function predictedRatios(trace, ...flags) {
  const { stdout, stderr, status } = await runCli(["plan", "--json", "--trace", trace, ...flags]);
  expect(status, stderr).toBe(0);
  const { designs } = JSON.parse(stdout);
  return Object.fromEntries(designs.map(({ name, blockHitRatio }) => [name, blockHitRatio]));
}

test("one trace predicts vLLM's hit ratio within 5 points, with and without a public prompt", async (context) => {
  const file = join(scratchFolder(), "trace.jsonl");
  const publicPrompts = { support: { text: SYSTEM } };
  const measured = {
    "user+public": await measuredRatio(context, { publicPrompts, trace: { file } }),
    user: await measuredRatio(context, {}),
  };
  // A pool of that many tokens, on one replica that is never short of time.
  const pool = `--kv-bytes-per-token ${2 ** 30 / POOL_TOKENS} --gpu-memory-gib 1`;
  const predicted = await predictedRatios(
    file,
    ...`${pool} --prefill-tps 1000000 --stream-tps 10000`.split(" "),
  );
  const unlimited = await predictedRatios(file);

  for (const [name, ratio] of Object.entries(measured)) {
    const figures = { measured: ratio, predicted: predicted[name], unlimited: unlimited[name] };
    await context.annotate(`${name} ${JSON.stringify(figures)}`);
    expect(Math.abs(predicted[name] - ratio)).toBeLessThanOrEqual(0.05);
    expect(unlimited[name]).toBeGreaterThan(ratio + 0.1);
  }
});
