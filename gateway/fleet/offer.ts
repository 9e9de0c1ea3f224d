import type { Config } from "../../proto/config/config.ts";
import type { Prices } from "../../proto/config/usage.ts";
import type { Model } from "./model.ts";

export type ModelEntries = Pick<Config, "models" | "adapters">;

/** What the config says of a name that callers can ask for. */
export interface Listing {
  readonly name: string;
  /** The entry whose servers it runs on: its own, unless it is an adapter. */
  readonly base: string;
  /** The engine's name for its LoRA adapter. */
  readonly adapter: string | undefined;
  readonly sharesPrompts: boolean;
  readonly aliases: readonly string[];
  readonly fallback: readonly string[];
  readonly prices: Prices | undefined;
  readonly fimTemplate: string | undefined;
}

/** A listing, and the model that serves it now. */
export interface Offer extends Listing {
  readonly model: Model;
}

export function listingsOf({ models, adapters }: ModelEntries): Map<string, Listing> {
  const listings = Object.entries({ ...models, ...adapters }).map(([name, entry]): Listing => {
    const { aliases, fallback, prices } = entry;
    const [base, adapter] =
      entry.engine === "lora" ? [entry.base, entry.upstreamModel ?? name] : [name];
    const sharesPrompts = entry.engine !== "lora" || entry.sharesPrompts;
    const fimTemplate = models[base]?.fimTemplate;
    return { name, base, adapter, sharesPrompts, aliases, fallback, prices, fimTemplate };
  });
  return new Map(listings.map((listing) => [listing.name, listing]));
}

/** The engine's names for those of a model's adapters that share public prompts. */
export function sharingAdaptersOf(modelName: string, listings: Iterable<Listing>): string[] {
  const sharing = [...listings].filter((each) => each.base === modelName && each.sharesPrompts);
  return [...new Set(sharing.flatMap(({ adapter }) => adapter ?? []))];
}
