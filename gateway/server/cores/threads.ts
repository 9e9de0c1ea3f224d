import { MessageChannel, Worker } from "node:worker_threads";
import type { Config } from "../../../proto/config/config.ts";
import { packageFile } from "../../../proto/support/package-files.ts";
import { answerCalls, Calls } from "../../../proto/threads/calls.ts";
import { MAX_INT32 } from "../../../proto/worker/settings.ts";
import { within } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import { asGatewayError, type Logger, writeRelayed } from "../../core/log.ts";
import { noSeat } from "../../limits/seat-queue.ts";
import {
  type CommonMemory,
  commonMemoryFor,
  SharedCommons,
} from "../../limits/threads/shared-commons.ts";
import { type Admit, TicketDesk } from "../../limits/threads/tickets.ts";
import { READ_DEADLINE_MS, RefusedConfig } from "../config-loader.ts";
import type { ConfigOutcome } from "../config-thread.ts";
import type { Deployment } from "../deployment.ts";
import type { Orders, ThreadSettings } from "./serving-thread.ts";
import { obstacleOf, wantedThreads } from "./thread-count.ts";

/** Longer than the ledger waits for its store. */
const REPORT_DEADLINE_MS = 8000;
/** Beyond the waits that a thread bounds by itself. */
const STOP_GRACE_MS = 10_000;

type Report = "metrics" | "facts" | "storeUsage";

interface Thread {
  readonly worker: Worker;
  readonly orders: Calls<Orders>;
  hasStarted: boolean;
}

/** Nothing if the main thread is to serve alone. */
export function threadsFor(config: Config, log: Logger): Threads | undefined {
  const count = wantedThreads(config);
  if (count === 1) return undefined;
  const reason = obstacleOf(config);
  if (reason === undefined) return new Threads(count, config);
  log[config.cores === "auto" ? "info" : "warn"]({ reason }, "the gateway serves on one core");
  return undefined;
}

/** The threads that serve beside the main one, which keeps the queues, logs, signals and admin listener. */
export class Threads {
  readonly commons: SharedCommons;
  /** Rejects if a thread dies. What it held cannot be given back, so the gateway must then stop. */
  readonly failed: Promise<never>;
  readonly #config: Config;
  readonly #memory: CommonMemory;
  readonly #threads: Thread[] = [];
  #fail: (error: Error) => void = () => {};

  constructor(count: number, config: Config) {
    this.#config = config;
    this.#memory = commonMemoryFor(count, config.limits);
    this.commons = new SharedCommons(this.#memory);
    this.failed = new Promise((_resolve, reject) => {
      this.#fail = reject;
    });
    this.failed.catch(() => {});
  }

  /** Resolves once all take connections, with whether each has a model that can serve. */
  async start(deployment: Deployment, descriptor: number): Promise<boolean> {
    const { threadCount } = this.commons;
    deployment.log.info({ threadCount }, "the gateway serves on several cores");
    for (let number = 1; number < threadCount; number++) {
      this.#threads.push(this.#spawn(number, deployment, descriptor));
    }
    const starts = this.#threads.map(async (thread) => {
      const outcome = await thread.orders.ask("start").catch(() => this.failed);
      if (typeof outcome === "string") throw new Error(outcome);
      thread.hasStarted = true;
      return outcome;
    });
    const areReady = await Promise.all(starts);
    return areReady.every(Boolean);
  }

  /** Has the others take up one reading of the config, or its refusal, before this thread does. */
  async reload(loading: Promise<Config>): Promise<Config> {
    const outcome = await loading.then(
      (config): ConfigOutcome => ({ config }),
      (error) => {
        if (error instanceof RefusedConfig)
          return { problem: error.message, revoked: error.revoked };
        throw error;
      },
    );
    await this.#order(READ_DEADLINE_MS, (orders) => orders.ask("reload", outcome));
    return loading;
  }

  /** Fails unless all answer, since a sum that lacked one would look like a reset. */
  gather<Name extends Report>(name: Name): Promise<Awaited<ReturnType<Orders[Name]>>[]> {
    const answers = this.#threads
      .filter(({ hasStarted }) => hasStarted)
      .map(({ orders }) => orders.ask<Report>(name) as ReturnType<Orders[Name]>);
    return within(REPORT_DEADLINE_MS, Promise.all(answers)).catch(() => {
      throw new GatewayError("overloaded", "One of the gateway's threads does not answer.");
    });
  }

  drain(): Promise<void> {
    const { drainDelayMs, drainTimeoutMs } = this.#config.limits;
    const timeoutMs = Math.min(drainDelayMs + drainTimeoutMs + STOP_GRACE_MS, MAX_INT32);
    return this.#order(timeoutMs, (orders) => orders.ask("drain"));
  }

  async close(): Promise<void> {
    await this.#order(STOP_GRACE_MS, (orders) => orders.ask("close"));
    await Promise.all(this.#threads.map(({ worker }) => worker.terminate()));
  }

  /** A thread that is stuck would go on with old keys, or never stop, so it fails the gateway. */
  async #order(timeoutMs: number, ask: (orders: Calls<Orders>) => Promise<void>): Promise<void> {
    const obey = ({ orders }: Thread): Promise<void> =>
      within(timeoutMs, ask(orders)).catch(() => this.#fail(new Error("a thread does not answer")));
    await Promise.all(this.#threads.map(obey));
  }

  #spawn(number: number, deployment: Deployment, descriptor: number): Thread {
    const [orders, desk] = [new MessageChannel(), new MessageChannel()];
    const settings = { number, config: this.#config, memory: this.#memory, descriptor };
    const worker = new Worker(packageFile("#serving-thread"), {
      workerData: { ...settings, orders: orders.port2, desk: desk.port2 } satisfies ThreadSettings,
      transferList: [orders.port2, desk.port2],
      execArgv: [],
    });
    worker.on("message", writeRelayed);
    worker.on("error", (error) => asGatewayError(error, deployment.log));
    worker.on("exit", () => this.#fail(new Error("a thread that served callers has died")));
    answerCalls(desk.port1, new TicketDesk(admitTo(deployment), this.commons));
    return { worker, orders: new Calls(orders.port1), hasStarted: false };
  }
}

function admitTo({ resources, fleet }: Deployment): Admit {
  return async ({ holder, priority, model }, signal) => {
    if (model === undefined) {
      const free = await resources.places.admit(holder, priority, signal);
      return { yieldsInEngine: false, noteFirstToken: () => {}, free };
    }
    // No request is paced, since padding and lanes keep a gateway to one thread.
    const queue = fleet.models.get(model)?.seating.queueOf(holder, false);
    if (queue === undefined) throw noSeat("seats");
    return queue.wait(holder, priority, signal);
  };
}
