import { matchesPattern } from "../../proto/support/name-pattern.ts";

/** No client's name for a model is longer, and matching takes time for each character. */
const MAX_NAME_LENGTH = 256;

/** The holder of the alias that fits `name` best: the one with the most characters besides `*`. */
export function findByAlias<Holder extends { readonly aliases: readonly string[] }>(
  holders: Iterable<Holder>,
  name: string,
): Holder | undefined {
  if (name.length > MAX_NAME_LENGTH) return undefined;
  let best: { holder: Holder; score: number } | undefined;
  for (const holder of holders) {
    for (const alias of holder.aliases) {
      if (alias === name) return holder;
      const score = alias.replaceAll("*", "").length;
      if (score > (best?.score ?? -1) && matchesPattern(alias, name)) best = { holder, score };
    }
  }
  return best?.holder;
}
