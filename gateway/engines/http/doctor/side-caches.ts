// What `doctor` says of the caches beside the prefix cache.

import { GRAMMAR_KINDS, isGrammarKind } from "../../../isolation/grammars.ts";
import type { Finding } from "../../assessment.ts";
import type { ModeParts } from "../modes/base/mode.ts";
import { explain } from "../modes/base/trust.ts";
import { CARRIERS, type Carrier } from "../modes/carriers/carriers.ts";
import type { CarrierProbes } from "../modes/carriers/probes.ts";
import { UNFILLED_WORDS } from "../wire/server/word-cache.ts";

/** Scoring is left until a caller asks for it, since it takes memory that a live engine may not have. */
function carriersTakenBy({ adapter: { dialect }, evidence }: ModeParts): Carrier[] {
  const carriers: Carrier[] = ["tools", ...GRAMMAR_KINDS];
  if (dialect.continuingFields) carriers.push("continuation");
  // The probe needs a route that tokenizes, whose lack is a finding of its own.
  if (dialect.vocabularyCheck && !evidence.settings?.mayKeepWords) carriers.push("tokenIds");
  return carriers;
}

/** A gateway in service probes only those that its callers use. */
export async function probeEveryCarrier(parts: ModeParts, carriers: CarrierProbes): Promise<void> {
  const { evidence } = parts;
  if (evidence.settings?.openCache) return;
  for (const carrier of carriersTakenBy(parts)) {
    if (evidence.holds("chat")) await carriers.probe(carrier);
  }
  for (const carrier of Object.keys(CARRIERS) as Carrier[]) {
    if (carriers.isWanted(carrier)) await carriers.probe(carrier);
  }
}

/** They are notes, since refusing a kind of request keeps every promise. */
export function findingsBeside(parts: ModeParts, carriers: CarrierProbes): Finding[] {
  const { dialect, room } = parts.adapter;
  const { settings } = parts.evidence;
  const findings: Finding[] = [];
  for (const carrier of carriersTakenBy(parts)) {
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
    } else if (carrier === "tokenIds") {
      const problem = `${refused}, because one domain hit another's.`;
      findings.push({ severity: "note", problem, fix: dialect.leakFix });
    } else if (isGrammarKind(carrier)) {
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
