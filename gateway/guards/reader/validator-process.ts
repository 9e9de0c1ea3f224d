import { fileURLToPath } from "node:url";
import { LRUCache } from "lru-cache";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { answerParent } from "../../../proto/threads/child.ts";
import { runWithin } from "../../../proto/threads/time-limit.ts";
import { Validator, type Verdict } from "./validator.ts";

export interface ValidationTask {
  readonly schemaText: string;
  /** A compiled schema is kept for this domain alone, and without one it is not kept. */
  readonly domain: string | undefined;
  /** Without this, the schema is only compiled. */
  readonly output?: { readonly text: string; readonly maxStringLength: number | undefined };
}

const COMPILE_TIMEOUT_MS = 2000;
const JUDGE_TIMEOUT_MS = 250;

const validators = new LRUCache<string, Validator>({ max: 512, maxSize: 2 * 1024 * 1024 });

/** A schema can also overflow the stack, or fail to compile. */
function tryWithin<Result>(timeoutMs: number, work: () => Result): Result | undefined {
  try {
    return runWithin(timeoutMs, work);
  } catch {
    return undefined;
  }
}

export function validate({ schemaText, domain, output }: ValidationTask): Verdict {
  const key = sha256Hex(`${domain} ${schemaText}`);
  const validator =
    validators.get(key) ??
    tryWithin(COMPILE_TIMEOUT_MS, () => new Validator(JSON.parse(schemaText)));
  if (validator === undefined) return { rule: "schema_invalid" };
  if (domain !== undefined) validators.set(key, validator, { size: schemaText.length });
  if (output === undefined) return { json: "" };
  const judge = (): Verdict => validator.judge(output.text, output.maxStringLength);
  return tryWithin(JUDGE_TIMEOUT_MS, judge) ?? { rule: "schema_too_costly" };
}

const functions = { ready(): void {}, validate };
export type ValidatorFunctions = typeof functions;

if (process.argv[1] === fileURLToPath(import.meta.url)) answerParent(functions);
