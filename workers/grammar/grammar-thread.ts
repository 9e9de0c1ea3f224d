import { workerData } from "piscina";
import { Refusal } from "../../proto/worker/refusal.ts";
import { GrammarHost, type MaskTask } from "./grammar-host.ts";
import type { TokenMask } from "./token-mask.ts";

export type Masked = { readonly mask: TokenMask } | { readonly refusal: string };

// The library prints the schemas that it objects to. This console belongs to this thread alone.
for (const method of ["log", "warn", "error"] as const) console[method] = (): void => {};

const host = new GrammarHost(workerData);

export const close = (id: number): void => host.close(id);

export default async function nextMask(task: MaskTask): Promise<Masked> {
  try {
    return { mask: await host.nextMask(task) };
  } catch (error) {
    if (error instanceof Refusal) return { refusal: error.message };
    throw error;
  }
}
