import { once } from "node:events";
import { Worker } from "node:worker_threads";
import type { Config } from "../../proto/config/config.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { packageFile } from "../../proto/support/package-files.ts";
import type { ConfigOutcome, ConfigTask } from "./config-thread.ts";

const READ_DEADLINE_MS = 60_000;

/** A config that has a mistake. The keys that it revokes stop working all the same. */
export class RefusedConfig extends InputError {
  /** Their hashes. */
  readonly revoked: readonly string[];

  constructor(problem: string, revoked: readonly string[]) {
    super(problem);
    this.revoked = revoked;
  }
}

/** Reads a config, without its keys file, while streams go on. */
export async function loadInThread(path: string, { ownKeys }: Config): Promise<Config> {
  const workerData: ConfigTask = { path, ownKeys };
  const thread = new Worker(packageFile("#config-thread"), { workerData, execArgv: [] });
  try {
    const outcome = await replyOf<ConfigOutcome>(thread);
    if ("config" in outcome) return outcome.config;
    throw new RefusedConfig(outcome.problem, outcome.revoked);
  } finally {
    void thread.terminate();
  }
}

/** Rejects if the thread fails, or takes too long. */
export async function replyOf<Reply>(thread: Worker): Promise<Reply> {
  const [reply] = await once(thread, "message", { signal: AbortSignal.timeout(READ_DEADLINE_MS) });
  return reply;
}
