import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { formatNumber } from "../../../proto/report/numbers.ts";
import { formatTable } from "../../../proto/report/table.ts";
import { TINY_SOURCE } from "../../../proto/worker/settings.ts";
import { embeddedModel, randomKey } from "../../gateway-process.ts";
import { MODEL } from "../../overhead/mock/settings.ts";
import type { Rig } from "../../overhead/rig.ts";
import { median } from "../../stats/quantile.ts";
import { type Finding, namedBy, type ScenarioFlags } from "../scenario.ts";
import { EMBEDDER, requestOf, STOCK, WORKER, WORST_BODIES, type WorstBody } from "./bodies.ts";

/** For the gateway to end the turn in which it replied. */
const AFTERMATH_MS = 20;

interface Subject {
  readonly url: string;
  readonly key: string;
  /** Where its probe writes. */
  readonly file: string;
}

/** The longest turn of the gateway's event loop while it serves the worst legal body of each kind. */
export async function stalls(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  const wanted = namedBy(flags.trick, WORST_BODIES);
  const subject = await startSubject(rig);
  const bodies = [];
  for (const body of wanted) bodies.push(await measure(subject, body, flags.rounds));
  const summary = formatTable([
    ["Longest stall of the event loop", "Median ms", "Worst ms", "Unexpected replies"],
    ...bodies.map(({ name, medianMs, worstMs, failureCount }) => [
      name,
      ...[medianMs, worstMs].map(formatNumber),
      `${failureCount}`,
    ]),
  ]);
  const hasFailures = bodies.some(({ failureCount }) => failureCount > 0);
  return { figures: { bodies }, summary, hasFailures };
}

async function startSubject(rig: Rig): Promise<Subject> {
  const folder = await mkdtemp(join(tmpdir(), "kvfence-stalls-"));
  rig.own({ stop: () => rm(folder, { recursive: true, force: true }) });
  const file = join(folder, "turns");
  const probe = new URL(import.meta.resolve("#stall-probe"));
  probe.searchParams.set("file", file);

  const chat = await rig.startMock({ replyTokens: 1, hasPlugin: true });
  const stock = await rig.startMock({ replyTokens: 1 });
  const embedder = await rig.startMock({ replyTokens: 1, vectorLength: 16 });
  const models = {
    [MODEL]: { engine: "vllm", urls: [chat.url], plugin: "required" },
    [STOCK]: { engine: "vllm", urls: [stock.url] },
    [EMBEDDER]: { engine: "vllm", urls: [embedder.url], task: "embeddings", verify: false },
    [WORKER]: embeddedModel(TINY_SOURCE, {}),
  };
  const key = randomKey();
  const keys = [
    { key, tenant: "sender" },
    { key: randomKey(), tenant: "neighbour" },
  ];
  const { url } = await rig.startGatewayWith(
    { models, keys },
    { nodeFlags: ["--import", probe.href] },
  );
  return { url, key, file };
}

/** One more round goes first, as a warm-up. */
async function measure(
  { url, key, file }: Subject,
  worst: WorstBody,
  rounds: number,
): Promise<{ name: string; medianMs: number; worstMs: number; failureCount: number }> {
  const { path, body, encoding } = requestOf(worst);
  const headers = { authorization: `Bearer ${key}`, "content-encoding": encoding };
  const longestMs: number[] = [];
  let failureCount = 0;
  for (let round = 0; round <= rounds; round++) {
    await writeFile(file, "");
    const reply = await request(url + path, { method: "POST", headers, body, reset: true });
    await reply.body.dump();
    if (reply.statusCode !== (worst.status ?? 200)) failureCount++;
    await sleep(AFTERMATH_MS);
    const turnsMs = (await readFile(file, "utf8")).split("\n").map(Number);
    if (round > 0) longestMs.push(Math.max(...turnsMs));
  }
  const worstMs = Math.max(...longestMs);
  return { name: worst.name, medianMs: median(longestMs), worstMs, failureCount };
}
