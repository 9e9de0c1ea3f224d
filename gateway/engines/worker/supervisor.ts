import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../../proto/input/input-error.ts";
import { type Child, startChild } from "../../../proto/threads/child.ts";
import { valueOrThrow } from "../../../proto/threads/outcome.ts";
import type { EmbeddedFunctions, WorkerSettings } from "../../../proto/worker/settings.ts";
import type { Logger } from "../../core/log.ts";
import { WorkerClient } from "./client.ts";
import type { WorkerConnection } from "./connection.ts";

const FIRST_RESTART_DELAY_MS = 100;
const MAX_RESTART_DELAY_MS = 10_000;
/** A worker that served for this long did not die of starting. */
const STABLE_AFTER_MS = 10_000;

/** Runs the embedded worker as a child process, and starts it again when it dies. */
export class Supervisor implements WorkerConnection {
  client: WorkerClient | undefined;
  readonly #settings: WorkerSettings;
  readonly #log: Logger;
  readonly #closing = new AbortController();
  #child: Child<EmbeddedFunctions> | undefined;

  constructor(settings: WorkerSettings, log: Logger) {
    this.#settings = settings;
    this.#log = log;
  }

  /** Rejects if the first start fails: a model that never loaded will not load by trying again. */
  async open(onChange: () => void): Promise<void> {
    await this.#launch();
    void this.#keepAlive(onChange);
  }

  reportHung(): void {
    if (this.client !== undefined) void this.#child?.stop();
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#child?.stop();
  }

  async #keepAlive(onChange: () => void): Promise<void> {
    const { signal } = this.#closing;
    let delayMs = FIRST_RESTART_DELAY_MS;
    for (;;) {
      const servingSinceMs = performance.now();
      const cause = await this.#child?.exit;
      this.client?.close();
      this.client = undefined;
      if (signal.aborted) return;
      onChange();

      if (performance.now() - servingSinceMs > STABLE_AFTER_MS) delayMs = FIRST_RESTART_DELAY_MS;
      this.#log.error({ cause, delayMs }, "the embedded worker ended; starting it again");
      await sleep(delayMs, undefined, { signal }).catch(() => {});
      if (signal.aborted) return;
      delayMs = Math.min(2 * delayMs, MAX_RESTART_DELAY_MS);
      await this.#launch().then(onChange, (error) => this.#log.error(messageOf(error)));
    }
  }

  async #launch(): Promise<void> {
    const child = startChild<EmbeddedFunctions>("the embedded worker", "#embedded-worker", {
      // Outside our process group, its signals cannot end a worker that has no handlers yet.
      // Windows would open a console for it.
      detached: process.platform !== "win32",
    });
    this.#child = child;
    // Sent over the channel, where other processes cannot read it as they could an argument.
    const token = randomBytes(32).toString("base64url");
    try {
      const port = valueOrThrow(await child.rpc.start(this.#settings, token));
      this.client = new WorkerClient({ url: `grpc://127.0.0.1:${port}`, token });
    } catch (error) {
      void child.stop();
      throw error;
    }
    this.#log.info({ workerPid: child.process.pid }, "the embedded worker has loaded its model");
  }
}
