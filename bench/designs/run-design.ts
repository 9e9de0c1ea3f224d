import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { linesOf } from "../../proto/input/text-lines.ts";
import type { Design } from "../design.ts";
import { randomKey, startGatewayProcess } from "../gateway-process.ts";
import { type Cost, measureCost } from "./cost.ts";
import { type AuditSize, type Boundary, type Leak, measureLeaks, PROBES, VICTIM } from "./leak.ts";
import type { Target } from "./target.ts";
import { conversationsOf, systemTextOf, type Who, type Workload } from "./workload.ts";

export interface Setup {
  readonly target: Target;
  readonly workload: Workload;
  readonly tokensPerWord: number;
  /** Absent where only cost is wanted. */
  readonly audit: AuditSize | undefined;
}

export interface DesignResult extends Cost {
  readonly name: string;
  readonly leaks?: Record<Boundary, Leak>;
}

/** The design whose gateway records a trace: it has a public prompt, so the trace shows where that ends. */
const TRACED_DESIGN = "user+public";

/** Runs the workload and then the audit, on a gateway of its own with a secret of its own. */
export async function runDesign(
  design: Design,
  setup: Setup,
  onTrace: (trace: string) => void,
): Promise<DesignResult> {
  const { target, workload, tokensPerWord, audit } = setup;
  const conversations = conversationsOf(workload, tokensPerWord);
  const systemText = systemTextOf(workload, tokensPerWord);
  const people = [
    ...conversations.map(({ who }) => who),
    ...(audit ? [VICTIM, ...Object.values(PROBES)] : []),
  ];
  const keys = new Map(people.map((who) => [who, randomKey()]));
  const keyOf = (who: Who): string => keys.get(who) ?? "";
  const fields = target.fixedLengthFields;

  const folder = await mkdtemp(join(tmpdir(), "kvfence-trace-"));
  const trace = design.name === TRACED_DESIGN ? { file: join(folder, "trace.jsonl") } : undefined;
  try {
    const gateway = await startGatewayProcess({
      models: { model: target.entry },
      publicPrompts: design.hasPublicPartition ? { system: { text: systemText } } : {},
      policies: {
        default: { scope: design.scope, padding: design.isPadded ? { auto: true } : undefined },
      },
      keys: people.map((who) => ({ key: keyOf(who), ...who })),
      trace,
    });
    let result: DesignResult;
    try {
      const scripts = conversations.map(({ who, userTexts }) => ({ key: keyOf(who), userTexts }));
      const cost = await measureCost(gateway, workload, { systemText, scripts, fields });
      const leaks =
        audit &&
        (await measureLeaks({ url: gateway.url, design, systemText, keyOf, fields }, audit));
      result = { name: design.name, ...cost, leaks };
    } finally {
      await gateway.stop();
      await target.cleanUp?.(gateway.secret);
    }
    if (trace) onTrace(await firstLinesOf(trace.file, result.requests));
    return result;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** The audit's requests come after the workload's, and are no part of it. */
async function firstLinesOf(path: string, count: number): Promise<string> {
  let text = "";
  for await (const line of linesOf(path)) {
    if (line.number > count) break;
    text += `${line.text}\n`;
  }
  return text;
}
