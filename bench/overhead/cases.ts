import type { Exchange } from "./burst.ts";
import { growingRequests, singleRequest } from "./conversations.ts";
import { proseTokens, replyText } from "./mock/reply.ts";
import type { MockSettings } from "./mock/settings.ts";
import { MAX_REPLY_TOKENS } from "./workload.ts";

const PACED_TOKENS_PER_SECOND = 30;

type Workload = "new" | "growing" | "paced" | "repeated";
type Mode = "whole" | "streamed";

export interface CaseFlags {
  readonly workloads: readonly Workload[];
  readonly sizes: readonly number[];
  readonly modes: readonly Mode[];
  readonly connections: number;
  readonly replyTokens: number;
  readonly streams: number;
  readonly streamTokens: number;
}

export interface CaseName {
  readonly workload: Workload;
  readonly sizeKb: number;
  readonly mode: Mode;
}

export interface Plan extends CaseName {
  readonly exchange: Exchange;
  readonly connections: number;
  /** In each reply, where they are paced. */
  readonly pacedTokens?: number;
}

export function titleOf({ workload, sizeKb, mode }: CaseName): string {
  if (workload === "paced") return "Paced streams";
  return `${sizeKb} KB, ${mode}, ${workload}`;
}

export function mockSettingsFor({ replyTokens, streamTokens }: CaseFlags): MockSettings {
  const steady = { replyTokens: streamTokens, tokensPerSecond: PACED_TOKENS_PER_SECOND };
  return { replyTokens, steady, hasPlugin: true };
}

export function plansOf(flags: CaseFlags): Plan[] {
  return flags.workloads.flatMap((workload) => {
    if (workload === "paced") return [pacedPlanOf(flags)];
    const sizes = workload === "growing" ? [Math.max(...flags.sizes)] : flags.sizes;
    return sizes.flatMap((sizeKb) =>
      flags.modes.map((mode) => planOf({ workload, sizeKb, mode }, flags)),
    );
  });
}

function planOf(name: CaseName, { connections, replyTokens }: CaseFlags): Plan {
  const isStreamed = name.mode === "streamed";
  const asking = { sizeKb: name.sizeKb, isStreamed, maxTokens: MAX_REPLY_TOKENS };
  const { templates } = (name.workload === "growing" ? growingRequests : singleRequest)(asking);
  const script = { templates, repeats: name.workload === "repeated" };
  const isLong = templates.length > 1;
  const exchange = { script, isStreamed, isLong, replyText: replyText(replyTokens) };
  return { ...name, exchange, connections };
}

function pacedPlanOf({ streams, streamTokens }: CaseFlags): Plan {
  const name = { workload: "paced", sizeKb: 1, mode: "streamed" } as const;
  const script = singleRequest({ sizeKb: name.sizeKb, isStreamed: true, maxTokens: streamTokens });
  const text = proseTokens(streamTokens).join("");
  const exchange = { script, isStreamed: true, isLong: true, replyText: text };
  return { ...name, exchange, connections: streams, pacedTokens: streamTokens };
}
