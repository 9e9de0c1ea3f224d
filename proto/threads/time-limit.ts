import { createContext, Script } from "node:vm";
import { systemCodeOf } from "../input/input-error.ts";

const context = createContext();
const callWork = new Script("work()");

/**
 * Undefined if the time runs out. A script's timeout stops even a running regular expression, and
 * keeps what the thread has loaded. Code that is stopped runs no `finally`.
 */
export function runWithin<Result>(timeoutMs: number, work: () => Result): Result | undefined {
  context.work = work;
  try {
    return callWork.runInContext(context, { timeout: timeoutMs });
  } catch (error) {
    if (systemCodeOf(error) === "ERR_SCRIPT_EXECUTION_TIMEOUT") return undefined;
    throw error;
  } finally {
    context.work = undefined;
  }
}
