import { once } from "node:events";
import { mkdirSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { destination, type Logger, pino, stdTimeFunctions } from "pino";
import { InputError, systemCodeOf } from "../../proto/input/input-error.ts";
import { MAX_INT32 } from "../../proto/worker/settings.ts";
import { GatewayError } from "./errors.ts";
import { type LogBatch, LogRelay } from "./log-relay.ts";

export type { Logger };

const STANDARD_OUTPUT = 1;
const STANDARD_ERROR = 2;
const WARNING_INTERVAL_MS = 60_000;
/** What each log gets for its last lines, even if the drain has used up all the time. */
const MIN_CLOSING_MS = 1000;
/** Lines are written in batches, and dropped past a bound, so that no disk or pipe can stall us. */
const BUFFERING = {
  sync: false,
  // As text, the whole batch is copied and measured again for each line that joins it.
  contentMode: "buffer",
  minLength: 60_000,
  maxWrite: 65_536,
  periodicFlush: 50,
  maxLength: 16 * 1024 * 1024,
} as const;
const BEHIND_FROM_BYTES = 4 * BUFFERING.maxWrite;

/** JSON lines, appended to `file`, or else on standard error. */
export function createLogger(level: string, file?: string): Logger {
  if (relay) return loggerOn({ write: relay.writerTo(file) }, level);
  const output =
    file === undefined
      ? outputTo(STANDARD_ERROR, "standard error")
      : outputTo(openForAppending(file), file);
  outputsByFile.set(file, output);
  return loggerOn(output, level);
}

let relay: LogRelay | undefined;
const outputsByFile = new Map<string | undefined, Output>();

/** This thread's later loggers hand their lines to `send`. The function returned sends the last. */
export function relayLogs(send: (batch: LogBatch) => void): () => void {
  relay = new LogRelay(send);
  return () => relay?.flush();
}

/** Adds another thread's lines to this thread's log of the same file. */
export function writeRelayed({ file, lines }: LogBatch): void {
  outputsByFile.get(file)?.write(lines);
}

/**
 * Writes the last lines of every log, waiting until `deadlineMs` on `performance.now()`. Says
 * whether all were written. If not, a write may still be blocked, and keep the process alive.
 */
export async function closeLogs(deadlineMs: number): Promise<boolean> {
  let isComplete = true;
  while (outputs.size > 0) {
    // Files first, then standard error, then standard output: each warns on the next.
    const descriptor = Math.max(...outputs.keys());
    const timeoutMs = Math.max(MIN_CLOSING_MS, deadlineMs - performance.now());
    if (!(await outputs.get(descriptor)?.close(timeoutMs))) isComplete = false;
    outputs.delete(descriptor);
  }
  return isComplete;
}

function loggerOn(output: Pick<Output, "write">, level: string): Logger {
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino({ level, base: undefined, timestamp: stdTimeFunctions.isoTime, formatters }, output);
}

/** By file descriptor. Loggers share one, so that their batches cannot interleave. */
const outputs = new Map<number, Output>();

function outputTo(descriptor: number, name: string): Output {
  const output = outputs.get(descriptor) ?? new Output(descriptor, name);
  outputs.set(descriptor, output);
  return output;
}

/** Where a log's lines go. A full disk or an unread pipe costs lines, not requests. */
class Output {
  readonly #descriptor: number;
  readonly #name: string;
  readonly #stream: ReturnType<typeof destination>;
  #state: "open" | "closing" | "closed" = "open";
  #unwrittenBytes = 0;
  #warnedAtMs = Number.NEGATIVE_INFINITY;

  constructor(descriptor: number, name: string) {
    this.#descriptor = descriptor;
    this.#name = name;
    const retryEAGAIN = (): boolean => this.#state !== "closed";
    this.#stream = destination({ dest: descriptor, ...BUFFERING, retryEAGAIN });
    this.#stream.on("error", (error) => this.#warn(systemCodeOf(error)));
    this.#stream.on("write", (sizeBytes: number) => {
      this.#unwrittenBytes -= sizeBytes;
    });
    this.#stream.on("drop", ({ length }: Buffer) => {
      this.#unwrittenBytes -= length;
      this.#warn("it is too far behind");
    });
  }

  write(line: string): void {
    if (this.#state !== "open") return;
    // Each line that waited in a buffer from Node's pool would keep 8 KB alive.
    const mustWait = this.#unwrittenBytes > BEHIND_FROM_BYTES;
    const bytes = mustWait ? Buffer.alloc(Buffer.byteLength(line), line) : Buffer.from(line);
    this.#unwrittenBytes += bytes.length;
    // The stream's types know only of its text mode.
    this.#stream.write(bytes as unknown as string);
  }

  flush(onFlushed?: () => void): void {
    if (this.#state === "open") this.#stream.flush(onFlushed);
  }

  async close(timeoutMs: number): Promise<boolean> {
    this.#state = "closing";
    const timeout = new AbortController();
    const timer = setTimeout(() => timeout.abort(), Math.min(timeoutMs, MAX_INT32));
    try {
      const closed = once(this.#stream, "close", { signal: timeout.signal });
      this.#stream.end();
      await closed;
      return true;
    } catch {
      this.#warn("it did not take the last lines in time");
      // Otherwise pino tries again as the process exits, and for ever.
      this.#stream.destroy();
      return false;
    } finally {
      clearTimeout(timer);
      this.#state = "closed";
    }
  }

  #warn(reason: string | undefined): void {
    if (this.#descriptor === STANDARD_OUTPUT || this.#state === "closed") return;
    if (performance.now() - this.#warnedAtMs < WARNING_INTERVAL_MS) return;
    this.#warnedAtMs = performance.now();
    const other =
      this.#descriptor === STANDARD_ERROR
        ? outputTo(STANDARD_OUTPUT, "standard output")
        : outputTo(STANDARD_ERROR, "standard error");
    loggerOn(other, "warn").warn({ log: this.#name, reason }, "log lines are being lost");
  }
}

function openForAppending(file: string): number {
  try {
    mkdirSync(dirname(file), { recursive: true });
    return openSync(file, "a", 0o600);
  } catch (error) {
    throw new InputError(`${file} cannot be written (${systemCodeOf(error)})`);
  }
}

/** Any error as one that a caller may see. A bug is logged by its stack: its message may quote text. */
export function asGatewayError(error: unknown, log: Logger): GatewayError {
  if (error instanceof GatewayError) return error;
  const { name, stack = "", message = "" } = error instanceof Error ? error : new Error();
  log.error(
    { name, stack: stack.slice(stack.indexOf(message) + message.length) },
    "internal error",
  );
  return new GatewayError("internal_error", "The gateway failed on this request.");
}
