import { mkdirSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { destination, type Logger, pino } from "pino";
import { InputError, systemCodeOf } from "../../proto/input/input-error.ts";
import { GatewayError } from "./errors.ts";

export type { Logger };

const STANDARD_ERROR = 2;
/** Lines are written in batches, and dropped past a bound, so that no disk or pipe can stall us. */
const BUFFERING = {
  sync: false,
  minLength: 60_000,
  maxWrite: 65_536,
  periodicFlush: 50,
  maxLength: 16 * 1024 * 1024,
};

let second = { startMs: 0, opening: "" };

/** ISO 8601. Formatting a date for each line was 1% of a request, so it is done once a second. */
function timestamp(): string {
  const nowMs = Date.now();
  const startMs = nowMs - (nowMs % 1000);
  if (startMs !== second.startMs) {
    second = { startMs, opening: `,"time":"${new Date(startMs).toISOString().slice(0, -4)}` };
  }
  return `${second.opening}${String(nowMs - startMs).padStart(3, "0")}Z"`;
}

/** JSON lines, appended to `file`, or else on standard error. */
export function createLogger(level: string, file?: string): Logger {
  const formatters = { level: (label: string) => ({ level: label }) };
  const options = { level, base: undefined, timestamp, formatters };
  const dest = file === undefined ? STANDARD_ERROR : openForAppending(file);
  const stream = destination({ dest, ...BUFFERING });
  // A full disk costs lines, not requests.
  stream.on("error", () => {});
  return pino(options, stream);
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
