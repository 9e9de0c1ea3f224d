import type { Config } from "../../proto/config/config.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { threadOf } from "../../proto/threads/thread.ts";
import type { ConfigOutcome, ConfigTask } from "./config-thread.ts";

export const READ_DEADLINE_MS = 60_000;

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
  // Whatever fails the reading also rejects the call.
  const thread = threadOf("#config-thread").on("error", () => {});
  const signal = AbortSignal.timeout(READ_DEADLINE_MS);
  try {
    const outcome: ConfigOutcome = await thread.run({ path, ownKeys } satisfies ConfigTask, {
      signal,
    });
    return configOrThrow(outcome);
  } finally {
    void thread.destroy();
  }
}

export function configOrThrow(outcome: ConfigOutcome): Config {
  if ("config" in outcome) return outcome.config;
  throw new RefusedConfig(outcome.problem, outcome.revoked);
}
