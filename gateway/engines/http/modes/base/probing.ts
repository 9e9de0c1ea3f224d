// What every mode's probes and warm-ups begin and end with.

import { randomUUID } from "node:crypto";
import { resolveDomain } from "../../../../../kvcache/domain.ts";
import { GatewayError } from "../../../../core/errors.ts";
import type { Logger } from "../../../../core/log.ts";
import { reasonOf } from "../../wire/client/engine-errors.ts";
import type { ProbeOptions, Verdict } from "../probes/cache-probe.ts";
import type { Input, ModeParts, Unsealed } from "./mode.ts";

/** Long enough for the gateways that were waiting for it. Load may soon be lower. */
const UNCLEAR_LIFETIME_MS = 5000;

/** A request from a domain that no caller has, and with no name, from one that is new. */
export function ownUnsealed(
  input: Input,
  secret: string,
  domainName: string = randomUUID(),
): Unsealed {
  const spec = { scope: "tenant", identity: { tenant: domainName }, narrowing: {} } as const;
  const { domain } = resolveDomain("the gateway's own", spec);
  return { input, extraFields: {}, secret, domain };
}

export function probeOptionsOf({ adapter, evidence }: ModeParts, standing?: Verdict): ProbeOptions {
  const hasLeaked = evidence.history.hasEverLeaked;
  return { lengthsInWords: adapter.dialect.probeWords, hasLeaked, standing };
}

/** For how long another gateway may adopt a verdict. A failed request may be the prober's own fault. */
export function lifetimeMsOf(verdict: Verdict, intervalMs: number): number {
  if (verdict.outcome === "failed") return 0;
  return verdict.outcome === "unclear" ? Math.min(UNCLEAR_LIFETIME_MS, intervalMs) : intervalMs;
}

export function isTooLong(error: unknown): boolean {
  return error instanceof GatewayError && error.code === "context_length_exceeded";
}

/** The verdict of a probe that rejected. Throws if `signal` has aborted. */
export function failureOf(error: unknown, signal: AbortSignal): Verdict {
  signal.throwIfAborted();
  const isRefusal = error instanceof GatewayError && error.status === 400 && !isTooLong(error);
  return { outcome: "failed", reason: reasonOf(error), ...(isRefusal && { isRefusal }) };
}

/** Whether the work ended well. Its failure is logged, and thrown only if `signal` has aborted. */
export async function succeeds(
  task: string,
  work: Promise<unknown> | undefined,
  log: Logger,
  signal: AbortSignal,
): Promise<boolean> {
  try {
    await work;
    return true;
  } catch (error) {
    signal.throwIfAborted();
    log.warn({ task, reason: reasonOf(error) }, "a check of the replica did not finish");
    return false;
  }
}
