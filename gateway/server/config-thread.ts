// Reads the config once. Parsing a long one would stall every stream for seconds.
import type { Config } from "../../proto/config/config.ts";
import type { KeyEntry } from "../../proto/config/keys.ts";
import { loadWithoutKeysFile } from "../../proto/config/load.ts";
import { revokedIn, salvageKeys } from "../../proto/config/salvage.ts";
import { InputError } from "../../proto/input/input-error.ts";

export interface ConfigTask {
  readonly path: string;
  /** The config's own keys, as they are in force. */
  readonly ownKeys: readonly KeyEntry[];
}

export type ConfigOutcome =
  { readonly config: Config } | { readonly problem: string; readonly revoked: readonly string[] };

export default function read(task: ConfigTask): ConfigOutcome {
  try {
    return { config: loadWithoutKeysFile(task.path) };
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    return { problem: error.message, revoked: revokedBy(task) };
  }
}

function revokedBy({ path, ownKeys }: ConfigTask): string[] {
  try {
    return revokedIn(salvageKeys(path, process.env), ownKeys);
  } catch (error) {
    // A file that cannot be opened revokes nothing.
    if (error instanceof InputError) return [];
    throw error;
  }
}
