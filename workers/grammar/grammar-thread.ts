import { workerData } from "piscina";
import { type Outcome, outcomeOf } from "../../proto/threads/outcome.ts";
import { GrammarHost, type MaskTask } from "./grammar-host.ts";
import type { TokenMask } from "./token-mask.ts";

// The library prints the schemas that it objects to. This console belongs to this thread alone.
for (const method of ["log", "warn", "error"] as const) console[method] = (): void => {};

const host = new GrammarHost(workerData);

export const close = (id: number): void => host.close(id);

export default function nextMask(task: MaskTask): Promise<Outcome<TokenMask>> {
  return outcomeOf(() => host.nextMask(task));
}
