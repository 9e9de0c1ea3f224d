// Loading a model takes three threads and two seconds of CPU time, far more than most tests. So each
// test gets a new worker, with an empty cache, on a model that earlier tests have finished with.
import { onTestFinished, vi } from "vitest";
import { workerSettingsSchema } from "../proto/worker/settings.ts";
import { loadModel } from "../workers/loaded-model.ts";
import { startWorker } from "../workers/server.ts";
import { FreeRunning } from "../workers/serving/free-running.ts";
import { Worker } from "../workers/worker.ts";

const TOKEN = "the-worker-token-for-tests";
const MODEL_SETTINGS = { source: "tiny", threads: 1 };

/** A model holds its worker's KV pages, so it serves one worker at a time. */
const idleModels = [];

/** A loaded `tiny` whose `destroy` hands it on. */
export async function borrowTinyModel() {
  const model = idleModels.pop() ?? (await loadModel(workerSettingsSchema.parse(MODEL_SETTINGS)));
  return { ...model, destroy: async () => void idleModels.push(model) };
}

/**
 * A real worker for `tiny` in this process, and the model entry that reaches it over gRPC. Settings
 * that shape the model or its lanes need an `embedded` entry instead.
 */
export async function openTinyWorker({
  cacheTokens,
  eviction,
  idleTtlMs,
  maxRunningRequests,
  ...entryFields
} = {}) {
  const given = { cacheTokens, eviction, idleTtlMs, maxRunningRequests };
  const settings = workerSettingsSchema.parse({ ...MODEL_SETTINGS, ...given });
  const model = await borrowTinyModel();
  const worker = new Worker(model, new FreeRunning(model, settings.maxRunningRequests), settings);
  vi.spyOn(Worker, "start").mockResolvedValueOnce(worker);
  const listen = { host: "127.0.0.1", port: 0 };
  const server = await startWorker({ settings, token: TOKEN, listen });
  const urls = [`grpc://127.0.0.1:${server.address.port}`];
  let closing;
  return {
    entry: { engine: "worker", urls, token: TOKEN, ...entryFields },
    close: () => (closing ??= server.close(0)),
  };
}

/** A config's `models`, with such a worker as `m`. It is closed when the test ends. */
export async function tinyModels(settings) {
  const worker = await openTinyWorker(settings);
  onTestFinished(worker.close);
  return { m: worker.entry };
}
