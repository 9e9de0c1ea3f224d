// Reads the keys file once. Parsing thousands of keys would stall every stream for a second.
import { parentPort, workerData } from "node:worker_threads";
import { type KeyEntry, type KeyRules, keyHashOf } from "../../proto/config/keys.ts";
import { readKeysFile } from "../../proto/config/keys-file.ts";
import { messageOf } from "../../proto/input/input-error.ts";

export interface KeysTask {
  readonly path: string;
  readonly rules: KeyRules;
}

export type KeysOutcome = { readonly keys: KeyEntry[] } | { readonly problem: string };

function read({ path, rules }: KeysTask): KeysOutcome {
  try {
    const keys = readKeysFile(path, rules, process.env);
    return { keys: keys.map((entry) => ({ ...entry, sha256: keyHashOf(entry) })) };
  } catch (error) {
    return { problem: messageOf(error) };
  }
}

parentPort?.postMessage(read(workerData));
