import { cpus } from "node:os";
import { InputError } from "../../proto/input/input-error.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { DEFAULT_SOURCE, defaultThreads, TINY_SOURCE } from "../../proto/worker/settings.ts";
import { ChatEndpoint } from "../chat-endpoint.ts";
import { embeddedModel, randomKey, startGatewayProcess } from "../gateway-process.ts";
import { makeOutputFolder, writeReports } from "../report/output.ts";
import { formatTable } from "../report/table.ts";
import { type Baseline, startBaseline } from "./baseline.ts";
import { type Ask, type Measured, measure, type Plan, SHORT_PROMPT_TOKENS } from "./measure.ts";

export interface WorkerBenchFlags extends Plan {
  readonly source?: string;
  readonly threads?: number;
  readonly python?: string;
  readonly json?: boolean;
  readonly out?: string;
}

/** `kvfence bench worker`. */
export async function runWorkerBench(flags: WorkerBenchFlags): Promise<void> {
  const { source = DEFAULT_SOURCE, threads = defaultThreads(), rounds, out } = flags;
  if (source === TINY_SOURCE && flags.python !== undefined) {
    throw new InputError("--python needs a hub model or a folder, not tiny");
  }
  if (out !== undefined) makeOutputFolder(out);

  const measured = await measureThroughGateway(source, threads, flags);
  const setting = { source, precision: "fp32", threads, cpu: cpus()[0]?.model, rounds };
  const json = JSON.stringify({ schemaVersion: 1, ...setting, ...measured }, null, 2);
  if (out !== undefined) writeReports(out, { "worker.json": `${json}\n` });
  const heading = `${source}, fp32, ${threads} threads, through HTTP; medians of ${rounds} rounds`;
  console.log(flags.json ? json : `${heading}\n\n${summary(measured)}`);
}

async function measureThroughGateway(
  source: string,
  threads: number,
  flags: WorkerBenchFlags,
): Promise<Measured> {
  const key = randomKey();
  const model = embeddedModel(source, {
    threads,
    cacheTokens: 2 * (flags.promptTokens + flags.outputTokens),
  });
  const gateway = await startGatewayProcess({
    models: { model },
    keys: [{ key, tenant: "bench", user: "bench" }],
  });
  const endpoint = new ChatEndpoint(gateway.url, "model");
  const ask: Ask = async (text, outputTokens) => {
    const reply = await endpoint.ask(key, {
      messages: [{ role: "user", content: text }],
      max_tokens: outputTokens,
      temperature: 0,
      ignore_eos: true,
      // A salt for each text, so that a miss does not even reuse the template's opening.
      cache_salt: sha256Hex(text),
    });
    const { promptTokens = 0, cachedTokens = 0 } = reply;
    return { ...reply, promptTokens, cachedTokens, outputTokens: reply.outputTokens ?? 0 };
  };

  let baseline: Baseline | undefined;
  try {
    if (flags.python !== undefined) baseline = await startBaseline(flags.python, source, threads);
    return await measure(ask, baseline, flags);
  } finally {
    baseline?.stop();
    await endpoint.close();
    await gateway.stop();
  }
}

function summary(measured: Measured): string {
  const { promptTokens, worker, transformers } = measured;
  const labels = [
    ["prefillTps", `Prefill of ${promptTokens}`],
    ["decodeTps", `Decode after ${promptTokens}`],
    ["shortDecodeTps", `Decode after ${SHORT_PROMPT_TOKENS}`],
  ] as const;
  const rows = labels.map(([rate, label]) => {
    const theirs = transformers?.[rate];
    const comparison = theirs ? [theirs.toFixed(1), (worker[rate] / theirs).toFixed(2)] : [];
    return [label, worker[rate].toFixed(1), ...comparison];
  });
  const header = ["Tokens a second", "kvfence", ...(transformers ? ["transformers", "ratio"] : [])];
  return [
    `First token: ${measured.missFirstTokenMs.toFixed(0)} ms on a miss, ` +
      `${measured.hitFirstTokenMs.toFixed(0)} ms on a hit of ${measured.cachedTokens} of ` +
      `${promptTokens} tokens: ${measured.hitSpeedup.toFixed(1)} times sooner.`,
    formatTable([header, ...rows]),
    transformers?.version ?? "Add --python to compare with transformers in the same run.",
  ].join("\n\n");
}
