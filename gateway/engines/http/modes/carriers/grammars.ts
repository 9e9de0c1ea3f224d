import { randomUUID } from "node:crypto";
import type { GrammarKind } from "../../../../isolation/grammars.ts";
import type { ModeParts, Seal } from "../base/mode.ts";
import { failureOf, isTooLong, ownUnsealed } from "../base/probing.ts";
import type { Verdict } from "../probes/cache-probe.ts";
import {
  hasStartedLeaking,
  probeGrammar,
  SPECIMENS,
  type Specimen,
  type TimeRequest,
} from "../probes/grammar-probe.ts";

/** With `hasPassed`, it only looks for a new leak. Never rejects, unless `signal` aborts. */
export async function probeGrammars(
  { adapter, traffic, seal }: ModeParts & { readonly seal: Seal },
  kind: GrammarKind,
  { hasPassed, isFenced }: Record<"hasPassed" | "isFenced", boolean>,
  signal: AbortSignal,
): Promise<Verdict> {
  const secret = randomUUID();
  const time: TimeRequest = async (domainName, input) => {
    const sealed = await seal({ ...ownUnsealed(input, secret, domainName), probe: kind }, signal);
    return (await traffic.send(sealed, signal)).elapsedMs;
  };
  const isSound = isFenced || !adapter.dialect.cachesGrammars;
  const run = async (specimen: Specimen, isBrief: boolean): Promise<Verdict> => {
    if (!hasPassed) return probeGrammar(time, specimen, { isSound, isBrief });
    const isLeaking = await hasStartedLeaking(time, specimen, { isSound, isBrief });
    return isLeaking ? { outcome: "leaks", evidence: "timing" } : { outcome: "unclear" };
  };

  const verdicts: Verdict[] = [];
  for (const specimen of SPECIMENS[kind]) {
    const verdict = await run(specimen, false)
      .catch((error) => (isTooLong(error) ? run(specimen, true) : Promise.reject(error)))
      .catch((error) => failureOf(error, signal));
    if (verdict.outcome === "leaks") return verdict;
    verdicts.push(verdict);
  }
  // What the engine refuses, it does not compile for a caller either.
  const taken = verdicts.filter((each) => !(each.outcome === "failed" && each.isRefusal));
  const doubt = taken.find(({ outcome }) => outcome === "unclear" || outcome === "failed");
  return (doubt ?? taken[0] ?? verdicts[0]) as Verdict;
}
