// What `doctor` says of the caches beside the prefix cache.

import { GRAMMAR_KINDS } from "../../../isolation/grammars.ts";
import type { Finding } from "../../assessment.ts";
import type { ModeParts } from "../modes/base/mode.ts";
import { explain } from "../modes/base/trust.ts";
import { CARRIERS, type Carrier } from "../modes/carriers/carriers.ts";
import type { CarrierProbes } from "../modes/carriers/probes.ts";
import { UNFILLED_WORDS } from "../wire/server/word-cache.ts";

const NEEDED_CARRIERS: readonly Carrier[] = ["tools", ...GRAMMAR_KINDS];

/** A gateway in service probes only those that its callers use. */
export async function probeEveryCarrier(
  { evidence }: ModeParts,
  carriers: CarrierProbes,
): Promise<void> {
  if (evidence.settings?.openCache) return;
  for (const carrier of NEEDED_CARRIERS) {
    if (evidence.holds("chat")) await carriers.probe(carrier);
  }
  for (const carrier of Object.keys(CARRIERS) as Carrier[]) {
    if (carriers.isWanted(carrier)) await carriers.probe(carrier);
  }
}

/** They are notes, since refusing a kind of request keeps every promise. */
export function findingsBeside(
  { adapter: { dialect, room }, evidence: { settings } }: ModeParts,
  carriers: CarrierProbes,
): Finding[] {
  const findings: Finding[] = [];
  for (const carrier of NEEDED_CARRIERS) {
    const verdict = carriers.verdictOf(carrier);
    if (verdict === undefined || carriers.isClosed(carrier)) continue;
    const refused = `Requests with ${CARRIERS[carrier].title} are refused`;
    if (verdict.outcome !== "leaks") {
      const fix = "If callers need them, see the engine's log, or run again when it is less busy.";
      findings.push({
        severity: "note",
        problem: `${refused} until they pass the probe: ${explain(verdict)}`,
        fix,
      });
    } else if (carrier !== "tools") {
      const problem = `${refused}, because one domain found another's grammar compiled.`;
      findings.push({ severity: "note", problem, fix: dialect.grammarFix });
    }
  }
  if (settings?.mayKeepWords) findings.push({ severity: "note", ...UNFILLED_WORDS });
  if (room.capacityTokens !== undefined) {
    const problem = `Its slots share one context of ${room.capacityTokens} tokens, so a request with no output limit runs alone.`;
    findings.push({ severity: "note", problem, fix: dialect.cacheFix });
  }
  return findings;
}
