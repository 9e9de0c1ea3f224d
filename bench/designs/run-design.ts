import { join } from "node:path";
import { linesOf } from "../../proto/input/text-lines.ts";
import { withScratchFolder } from "../../proto/support/scratch-folder.ts";
import type { Design } from "../design.ts";
import { type GatewayProcess, randomKey, startGatewayProcess } from "../gateway-process.ts";
import { type Cost, measureCost } from "./cost.ts";
import {
  type AuditSize,
  BOUNDARIES,
  type Boundary,
  type Leak,
  measureContention,
  measureLeaks,
  PROBES,
  type Subject,
  VICTIM,
} from "./leak.ts";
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
  /** For `padded`: whether a second stream feels a hit. */
  readonly contention?: Leak;
}

/** The design whose gateway records a trace: it has a public prompt, so the trace shows where that ends. */
const TRACED_DESIGN = "user+public";

const AUDITED = [VICTIM, ...Object.values(PROBES)];

/** Runs the workload and then the audit. */
export async function runDesign(
  design: Design,
  setup: Setup,
  onTrace: (trace: string) => void,
): Promise<DesignResult> {
  const { workload, tokensPerWord, audit } = setup;
  const conversations = conversationsOf(workload, tokensPerWord);
  const people = [...conversations.map(({ who }) => who), ...(audit ? AUDITED : [])];

  async function measure(subject: Subject, gateway: GatewayProcess): Promise<DesignResult> {
    const { systemText, keyOf, fields } = subject;
    const scripts = conversations.map(({ who, userTexts }) => ({ key: keyOf(who), userTexts }));
    return {
      name: design.name,
      ...(await measureCost(gateway, workload, { systemText, scripts, fields })),
      leaks: audit && (await measureLeaks(subject, audit, BOUNDARIES)),
      contention: audit && design.isPadded ? await measureContention(subject, audit) : undefined,
    };
  }

  return withScratchFolder("trace", async (folder) => {
    const trace = design.name === TRACED_DESIGN ? { file: join(folder, "trace.jsonl") } : undefined;
    const result = await withSubject(design, setup, { people, trace }, measure);
    if (trace) onTrace(await firstLinesOf(trace.file, result.requests));
    return result;
  });
}

/** With new trials, since the first ones were used to choose this design. */
export function auditAgain(
  design: Design,
  setup: Setup,
  size: AuditSize,
  boundaries: readonly Boundary[],
): Promise<Partial<Record<Boundary, Leak>>> {
  return withSubject(design, setup, { people: AUDITED }, (subject) =>
    measureLeaks(subject, size, boundaries),
  );
}

/** Each use has a gateway of its own, with a secret of its own. */
async function withSubject<Result>(
  design: Design,
  { target, workload, tokensPerWord }: Setup,
  { people, trace }: { people: readonly Who[]; trace?: { file: string } },
  use: (subject: Subject, gateway: GatewayProcess) => Promise<Result>,
): Promise<Result> {
  const systemText = systemTextOf(workload, tokensPerWord);
  const keys = new Map(people.map((who) => [who, randomKey()]));
  const keyOf = (who: Who): string => keys.get(who) ?? "";
  const gateway = await startGatewayProcess({
    models: { model: target.entry },
    publicPrompts: design.hasPublicPartition ? { system: { text: systemText } } : {},
    policies: {
      default: { scope: design.scope, padding: design.isPadded ? { auto: true } : undefined },
    },
    keys: people.map((who) => ({ key: keyOf(who), ...who })),
    trace,
  });
  try {
    const fields = target.fixedLengthFields;
    return await use({ url: gateway.url, design, systemText, keyOf, fields }, gateway);
  } finally {
    await gateway.stop();
    await target.cleanUp?.(gateway.secret);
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
