import type { Config } from "../../proto/config/config.ts";
import { keyHashOf, policyNamesOf } from "../../proto/config/keys.ts";
import { type FileKeys, withDisabled, withFileKeys } from "../../proto/config/keys-file.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { Routine } from "../core/routine.ts";
import type { Deployment } from "./deployment.ts";
import { KeysLoader } from "./keys-loader.ts";
import { reloadKeys } from "./reload.ts";
import { stampOf } from "./settled-file.ts";

const POLL_INTERVAL_MS = 100;
/** A file may be unreadable for a passing fault, such as a lack of file descriptors. */
const RETRY_AFTER_MS = 2000;

/**
 * Makes every change to the keys in force, one at a time. It polls the keys file, because Kubernetes
 * swaps a link above a mounted Secret, and network disks send no events.
 */
export class KeysWatcher {
  readonly #deployment: Deployment;
  readonly #polls: Routine;
  readonly #loader = new KeysLoader();
  #lastChange: Promise<unknown> = Promise.resolve();
  #readStamp: string | undefined;
  #retryAtMs = Number.POSITIVE_INFINITY;
  #isStarted = false;

  constructor(deployment: Deployment) {
    this.#deployment = deployment;
    const poll = (): Promise<void> => this.#inTurn(() => this.#poll());
    this.#polls = new Routine(deployment.clock, POLL_INTERVAL_MS, poll);
  }

  /** For each new config. Until one names a keys file, nothing runs. */
  follow(): void {
    if (this.#isStarted || this.#deployment.config.keysFile === undefined) return;
    this.#isStarted = true;
    void this.#polls.start();
  }

  /** Gives `apply` a new config together with its keys file, so that both change at one moment. */
  withKeysOf(next: Config, apply: (whole: Config) => Promise<void>): Promise<void> {
    return this.#inTurn(async () => {
      const path = next.keysFile;
      if (path === undefined) return apply(next);
      const { keysFile, fileKeys: earlier } = this.#deployment.config;
      const read = await this.#loader.load(path, next, path === keysFile ? earlier : undefined);
      if ((path !== keysFile && read.isCutShort) || losesPolicy(earlier, read, next)) {
        throw new InputError(read.mistakes.join("\n"));
      }
      return apply(withFileKeys(next, read));
    });
  }

  /** Disables keys of the config itself, given their hashes, and changes nothing else. */
  revoke(hashes: readonly string[]): Promise<void> {
    return this.#inTurn(() => {
      const { config } = this.#deployment;
      const keys = withDisabled(config.ownKeys, hashes);
      const next = { ...config, ownKeys: keys, keys };
      const { fileKeys } = config;
      return reloadKeys(this.#deployment, fileKeys ? withFileKeys(next, fileKeys) : next);
    });
  }

  async stop(): Promise<void> {
    await this.#polls.stop();
    await this.#lastChange;
    this.#loader.close();
  }

  #inTurn(change: () => Promise<void>): Promise<void> {
    const done = this.#lastChange.then(change);
    this.#lastChange = done.catch(() => {});
    return done;
  }

  async #poll(): Promise<void> {
    const { config, clock, log } = this.#deployment;
    const path = config.keysFile;
    if (path === undefined) return;
    // Taken before the reading, so that a change during it leads to another.
    const stamp = await stampOf(path);
    const isChanged = stamp !== this.#readStamp;
    if (!isChanged && clock.nowMs() < this.#retryAtMs) return;

    const read = await this.#loader.load(path, config, config.fileKeys);
    this.#readStamp = stamp;
    this.#retryAtMs = read.isCutShort ? clock.nowMs() + RETRY_AFTER_MS : Number.POSITIVE_INFINITY;
    if (!isChanged && String(read.mistakes) === String(config.fileKeys?.mistakes)) return;
    await reloadKeys(this.#deployment, withFileKeys(config, read));
    log.info({ keyCount: read.keys.length }, "the keys file is read");
  }
}

/** Whether a new config drops the policy of keys that work. That mistake is the config's, not theirs. */
function losesPolicy(earlier: FileKeys | undefined, read: FileKeys, { policies }: Config): boolean {
  const leftOut = new Set(read.leftOut);
  return (earlier?.keys ?? []).some(
    (entry) =>
      !entry.disabled &&
      policyNamesOf(entry).some((name) => !Object.hasOwn(policies, name)) &&
      leftOut.has(keyHashOf(entry)),
  );
}
