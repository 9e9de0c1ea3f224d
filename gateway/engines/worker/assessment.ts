import type { WorkerModel } from "../../../proto/config/models.ts";
import type { ModelFacts__Output as ModelFacts } from "../../../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import { type Floors, floorShortage } from "../../isolation/budgets.ts";
import {
  type Finding,
  fails,
  holds,
  NO_PUBLIC_PROMPTS,
  paddingClaim,
  type ReplicaAssessment,
} from "../assessment.ts";
import type { ReplicaContext } from "../context.ts";
import { assessLanes } from "./lanes.ts";

/** `warnings` name the public prompts that did not fit, where that was tried. */
export function assessWorker(
  facts: ModelFacts,
  context: ReplicaContext,
  entry: Pick<WorkerModel, "budgets" | "lanes">,
  { warnings: problems = [], floors }: { warnings?: readonly string[]; floors?: Floors },
): ReplicaAssessment {
  const { prompts, callers } = context;
  const lanes = assessLanes(entry.lanes, facts, context);
  const isFenced = facts.eviction === "fenced";
  const findings = problems.map(
    (problem): Finding => ({
      severity: "error",
      problem,
      fix: "Raise cacheTokens, or change the prompt.",
    }),
  );
  if (!isFenced && entry.budgets.length > 0) {
    const problem = "The worker's eviction is pooled, so it cannot keep this model's budgets.";
    findings.push({ severity: "error", problem, fix: "Start it with --eviction fenced." });
  }
  const shortage = floorShortage(floors);
  if (shortage !== undefined) {
    const fix = "Raise cacheTokens, or give some tenants replicas of their own with pool.";
    findings.push({ severity: "note", problem: `${shortage}.`, fix });
  }
  const fence = floors ? `budgets, with a floor of ${floors.tokens} tokens a tenant` : "budgets";
  const sharing =
    problems.length === 0 ? holds("the public partition") : fails("some prompts do not fit");
  return {
    reachable: true,
    version: `${facts.source}, ${facts.architecture}`,
    promises: {
      P1: holds("the domain is in each block's key"),
      P2: prompts.length === 0 ? NO_PUBLIC_PROMPTS : sharing,
      P3: isFenced ? holds(fence) : fails("eviction is pooled"),
      P4: holds("usage counts the caller's own and public blocks only"),
      P5: paddingClaim(callers),
      P6: holds("the worker takes no request until it has been prepared"),
      P7: lanes.claim,
    },
    shapes: prompts.length === 0 ? [] : [{ shape: "every chat request", outcome: "shared" }],
    findings: [...findings, ...lanes.findings],
  };
}
