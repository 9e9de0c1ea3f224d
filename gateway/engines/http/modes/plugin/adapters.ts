// A LoRA adapter has keys and values of its own, so it needs its own copy of each public prompt.

import { sha256Hex } from "../../../../../proto/support/bearer-token.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import type { PluginStatus } from "./client.ts";
import type { TokenOpening } from "./openings.ts";

/** Adapters multiply the public prompts, and must not crowd out callers' own text. */
const MAX_PUBLIC_SHARE_WITH_ADAPTERS = 0.5;

export interface Pinnable {
  readonly prompt: PublicPrompt;
  readonly opening: TokenOpening;
  /** The engine's name for it. Absent for the base model. */
  readonly adapter?: string;
}

/** The id of an adapter's copy of a partition or an opening. */
export function idUnder(adapter: string | undefined, id: string): string {
  return adapter === undefined ? id : sha256Hex(`${id} ${adapter}`);
}

export function copyFor(adapter: string, { prompt, opening }: Pinnable): Pinnable {
  return { prompt, opening: { ...opening, id: idUnder(adapter, opening.id) }, adapter };
}

/** How many more tokens adapters' copies of the operator's text may take. */
export function roomForCopiesOf(status: PluginStatus | undefined): number {
  const { publicTokens = 0, keptTokens = 0, pinnableTokens = keptTokens } = status ?? {};
  return MAX_PUBLIC_SHARE_WITH_ADAPTERS * pinnableTokens - publicTokens;
}
