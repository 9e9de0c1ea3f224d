import { once } from "node:events";
import { stat } from "node:fs/promises";
import { Worker } from "node:worker_threads";
import type { KeyEntry } from "../../proto/config/keys.ts";
import { keyRulesOf, withFileKeys } from "../../proto/config/keys-file.ts";
import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { packageFile } from "../../proto/support/package-files.ts";
import { nextTurn } from "../core/next-turn.ts";
import { Routine } from "../core/routine.ts";
import type { Deployment } from "./deployment.ts";
import type { KeysOutcome, KeysTask } from "./keys-thread.ts";
import { reloadKeys } from "./reload.ts";
import { configWarnings } from "./warnings.ts";

const POLL_INTERVAL_MS = 250;
const READ_DEADLINE_MS = 60_000;
/** A refusal may be for a passing fault, such as a lack of file descriptors. */
const RETRY_AFTER_MS = 10_000;

/**
 * Takes up changes to the keys file. It polls, because Kubernetes swaps a link above a mounted Secret,
 * and network disks send no events.
 */
export class KeysWatcher {
  readonly #deployment: Deployment;
  readonly #polls: Routine;
  #seenStamp: string | undefined;
  #readStamp: string | undefined;
  #retryAtMs = Number.POSITIVE_INFINITY;
  #isStarted = false;

  constructor(deployment: Deployment) {
    this.#deployment = deployment;
    this.#polls = new Routine(deployment.clock, POLL_INTERVAL_MS, () => this.#poll());
  }

  /** For each new config. Until one names a keys file, nothing runs. */
  follow(): void {
    if (this.#isStarted || this.#deployment.config.keysFile === undefined) return;
    this.#isStarted = true;
    void this.#polls.start();
  }

  stop(): Promise<void> {
    return this.#polls.stop();
  }

  async #poll(): Promise<void> {
    const { config, clock } = this.#deployment;
    const path = config.keysFile;
    if (path === undefined) return;
    const stamp = await stampOf(path);
    // A file that is still being written may end between two keys, and so look whole.
    const hasSettled = stamp === this.#seenStamp;
    this.#seenStamp = stamp;
    const isDue = stamp !== this.#readStamp || clock.nowMs() >= this.#retryAtMs;
    if (!hasSettled || !isDue) return;

    const outcome = await readInThread({ path, rules: keyRulesOf(config) });
    if (stamp !== (await stampOf(path)) || config !== this.#deployment.config) return;
    this.#readStamp = stamp;
    this.#retryAtMs = "keys" in outcome ? Number.POSITIVE_INFINITY : clock.nowMs() + RETRY_AFTER_MS;
    if ("keys" in outcome) await this.#accept(outcome.keys);
    else this.#refuse(outcome.problem);
  }

  async #accept(keys: readonly KeyEntry[]): Promise<void> {
    const { config, log, troubles } = this.#deployment;
    reloadKeys(this.#deployment, withFileKeys(config, keys));
    troubles.keysFile = undefined;
    log.info({ keyCount: keys.length }, "the keys file is read");
    await nextTurn();
    const earlier = new Set(troubles.warnings);
    troubles.warnings = [
      ...configWarnings(this.#deployment.config, this.#deployment.keyring.roster),
    ];
    for (const warning of troubles.warnings) if (!earlier.has(warning)) log.warn(warning);
  }

  #refuse(reason: string): void {
    if (reason === this.#deployment.troubles.keysFile) return;
    this.#deployment.troubles.keysFile = reason;
    this.#deployment.log.error(
      { reason },
      "the keys file cannot be read, or does not fit the running config; the old keys stay",
    );
  }
}

function stampOf(path: string): Promise<string> {
  return stat(path, { bigint: true }).then(
    ({ ino, size, mtimeNs, ctimeNs }) => `${path} ${ino} ${size} ${mtimeNs} ${ctimeNs}`,
    (error) => `${path} ${systemCodeOf(error)}`,
  );
}

async function readInThread(workerData: KeysTask): Promise<KeysOutcome> {
  const thread = new Worker(packageFile("#keys-thread"), { workerData, execArgv: [] });
  try {
    const [outcome] = await once(thread, "message", {
      signal: AbortSignal.timeout(READ_DEADLINE_MS),
    });
    return outcome;
  } catch (error) {
    return { problem: `${workerData.path}: ${messageOf(error)}` };
  } finally {
    void thread.terminate();
  }
}
