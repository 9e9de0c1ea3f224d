import { destination, type Logger, pino, stdTimeFunctions } from "pino";
import { GatewayError } from "./errors.ts";

export type { Logger };

const STANDARD_ERROR = 2;

/** JSON lines on standard error. */
export function createLogger(level: string): Logger {
  const formatters = { level: (label: string) => ({ level: label }) };
  const options = { level, base: undefined, timestamp: stdTimeFunctions.isoTime, formatters };
  return pino(options, destination(STANDARD_ERROR));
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
