import { cpus } from "node:os";
import { InputError } from "../../proto/input/input-error.ts";
import {
  DEFAULT_SOURCE,
  defaultThreads,
  TINY_SOURCE,
  type WorkerSettings,
} from "../../proto/worker/settings.ts";
import { embeddedModel, randomKey, withGateway } from "../gateway-process.ts";
import { makeOutputFolder, type OutputFlags, publish } from "../report/output.ts";
import { askOf } from "./asking.ts";
import { type Baseline, startBaseline } from "./baseline.ts";
import { type LlamaServer, startLlamaServer } from "./llama-server.ts";
import { type Measured, measure, type Plan, STREAM_PROMPT_TOKENS } from "./measure.ts";
import { summaryOf } from "./summary.ts";

/** A prompt comes out a few tokens off its wanted length. */
const SPARE_TOKENS = 64;

export interface WorkerBenchFlags extends Plan, OutputFlags, Pick<WorkerSettings, "weights"> {
  readonly source?: string;
  readonly threads?: number;
  readonly python?: string;
  readonly gguf?: string;
  readonly llamaServer: string;
}

/** `kvfence bench worker`. */
export async function runWorkerBench(flags: WorkerBenchFlags): Promise<void> {
  const { source = DEFAULT_SOURCE, threads = defaultThreads(), weights, rounds, out } = flags;
  if (source === TINY_SOURCE && flags.python !== undefined) {
    throw new InputError("--python needs a hub model or a folder, not tiny");
  }
  if (out !== undefined) makeOutputFolder(out);

  const measured = await measureThroughGateway(source, threads, flags);
  const setting = { source, precision: weights, threads, cpu: cpus()[0]?.model, rounds };
  const heading = `${source}, ${weights}, ${threads} threads, through HTTP; medians of ${rounds} rounds`;
  publish("worker", { ...setting, ...measured }, `${heading}\n\n${summaryOf(measured)}`, flags);
}

function measureThroughGateway(
  source: string,
  threads: number,
  flags: WorkerBenchFlags,
): Promise<Measured> {
  const { weights, python, gguf, llamaServer: program } = flags;
  const slots = Math.max(...flags.streams);
  const longTokens = flags.promptTokens + flags.outputTokens;
  const key = randomKey();
  const model = embeddedModel(source, {
    weights,
    threads,
    cacheTokens: 2 * longTokens,
    // One user holds at most half of the places.
    maxRunningRequests: 2 * slots,
  });
  const config = { models: { model }, keys: [{ key, tenant: "bench", user: "bench" }] };
  return withGateway(config, async ({ endpoint }) => {
    let transformers: Baseline | undefined;
    let llamaCpp: LlamaServer | undefined;
    try {
      if (gguf !== undefined) {
        const slotTokens =
          Math.max(longTokens, STREAM_PROMPT_TOKENS + flags.streamTokens) + SPARE_TOKENS;
        llamaCpp = await startLlamaServer({ program, gguf, threads, slots, slotTokens });
      }
      if (python !== undefined) transformers = await startBaseline(python, source, threads);
      return await measure({ ask: askOf(endpoint, key), transformers, llamaCpp }, flags);
    } finally {
      transformers?.stop();
      await llamaCpp?.stop();
    }
  });
}
