// Which probe tests each mechanism, and how hard it tries.

import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import type { Mechanism, ServerHistory } from "../../../../isolation/server-history.ts";
import { formOf, type OpeningSet } from "../marker/openings.ts";
import type { Survey } from "../marker/survey.ts";
import type { Breadth } from "../probes/cache-probe.ts";
import type { Examiner } from "./examiner.ts";
import type { Evidence } from "./sealer.ts";
import type { Result, Trust } from "./trust.ts";

/** Each round tries a few more texts, and a leak is never forgotten, so coverage adds up. */
const ROUTINE_BREADTH: Breadth = { textCount: 4, timeMs: 5000 };

/** If one server in sixteen behind a router leaks, this many texts miss it once in 4,000 runs. */
const DOCTORS_BREADTH: Breadth = { textCount: 128, timeMs: 20_000 };

export interface ProbeEffort {
  readonly probeWords: readonly number[];
  readonly isDoctor: boolean;
}

/** What a replica's verifier knows. */
interface Knowledge {
  readonly examiner: Examiner;
  readonly history: ServerHistory;
  readonly trust: Trust;
  readonly prompts: readonly PublicPrompt[];
  readonly survey: Survey;
  evidence(whose: "own"): Evidence;
}

export async function probeMechanism(
  mechanism: Exclude<Mechanism, "plugin">,
  known: Knowledge,
  { probeWords, isDoctor }: ProbeEffort,
  signal: AbortSignal,
): Promise<Result> {
  const { examiner, history, trust, prompts, survey } = known;
  // Longer text has already failed to show a cache, and is costly.
  const isBrief =
    (mechanism === "system" || mechanism === "tools") &&
    trust.resultOf("chat")?.outcome === "noCache";
  const breadth = isDoctor ? DOCTORS_BREADTH : ROUTINE_BREADTH;
  const options = {
    hasLeaked: history.hasEverLeaked,
    lengthsInWords: isBrief ? probeWords.slice(0, 1) : probeWords,
    breadth: mechanism === "chat" ? breadth : undefined,
  };
  const evidence = known.evidence("own");
  if (mechanism !== "publicTools") return examiner.probe(mechanism, evidence, options, signal);

  // No caller's tools then ever come near a public prompt's marker.
  if (!takesPrivateTools(survey)) return { outcome: "isolated", evidence: "counters" };
  const [shortest] = prompts
    .filter(({ partition }) => hasToolsSlot(survey.publicOpenings.get(partition)))
    .sort((left, right) => left.text.length - right.text.length);
  if (shortest === undefined)
    return { outcome: "failed", reason: "its prompts have just changed." };
  return examiner.probePublicTools(shortest, evidence, options, signal);
}

/** Whether some public prompt can be shared by a request that has tools of its own. */
export function takesPrivateTools({ publicOpenings }: Survey): boolean {
  return [...publicOpenings.values()].some(hasToolsSlot);
}

function hasToolsSlot(set: OpeningSet | undefined): boolean {
  return (set?.slots.get(formOf(true, "private"))?.length ?? 0) > 0;
}
