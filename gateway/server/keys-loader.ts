import type { Piscina } from "piscina";
import type { Config } from "../../proto/config/config.ts";
import { type KeyEntry, keyHashOf } from "../../proto/config/keys.ts";
import { type FileKeys, keyRulesOf } from "../../proto/config/keys-file.ts";
import { messageOf } from "../../proto/input/input-error.ts";
import type { Outcome } from "../../proto/threads/outcome.ts";
import { threadOf } from "../../proto/threads/thread.ts";
import { nextTurn } from "../core/next-turn.ts";
import { KEYS_PER_TURN } from "../identity/roster.ts";
import { READ_DEADLINE_MS } from "./config-loader.ts";
import type { KeysReply, KeysTask } from "./keys-thread.ts";

const UNREAD: FileKeys = {
  keys: [],
  barred: [],
  leftOut: [],
  mistakes: [],
  mistakeLines: [],
  isCutShort: true,
};

/** Reads the keys file on a thread, which stays so that it parses only what has changed. */
export class KeysLoader {
  #thread: Piscina | undefined;

  /** One reading at a time. Never rejects. `earlier` is what was read from this file before. */
  async load(path: string, config: Config, earlier: FileKeys | undefined): Promise<FileKeys> {
    const read = await this.#read({ path, rules: keyRulesOf(config), batchSize: KEYS_PER_TURN });
    return read.isCutShort && earlier ? withLostEnd(read, earlier, config) : read;
  }

  close(): void {
    void this.#thread?.destroy();
    this.#thread = undefined;
  }

  async #read(task: KeysTask): Promise<FileKeys> {
    const outcome = await this.#ask(task).catch((error): Outcome<KeysReply> => {
      this.close();
      return { message: `${task.path}: ${messageOf(error)}` };
    });
    if ("message" in outcome) return { ...UNREAD, mistakes: [outcome.message] };
    const { batches, ...rest } = outcome.value;
    const keys: KeyEntry[] = [];
    for (const batch of batches) {
      await nextTurn();
      keys.push(...JSON.parse(batch));
    }
    return { ...rest, keys };
  }

  async #ask(task: KeysTask): Promise<Outcome<KeysReply>> {
    this.#thread ??= threadOf("#keys-thread").on("error", () => this.close());
    return this.#thread.run(task, { signal: AbortSignal.timeout(READ_DEADLINE_MS) });
  }
}

/** Keeps the keys that came after the last one that the file still has. Any before it were deleted. */
async function withLostEnd(read: FileKeys, earlier: FileKeys, config: Config): Promise<FileKeys> {
  const mentioned = new Set([...read.barred, ...read.leftOut]);
  for (const [index, entry] of read.keys.entries()) {
    if (index % KEYS_PER_TURN === 0) await nextTurn();
    mentioned.add(keyHashOf(entry));
  }
  const lastIndex = earlier.keys.findLastIndex((entry) => mentioned.has(keyHashOf(entry)));
  const lost = earlier.keys
    .slice(lastIndex + 1)
    .filter(({ policy }) => Object.hasOwn(config.policies, policy));
  const stillBarred = earlier.barred.filter((hash) => !mentioned.has(hash));
  return { ...read, keys: read.keys.concat(lost), barred: read.barred.concat(stillBarred) };
}
