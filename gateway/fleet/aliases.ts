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
      const pieces = alias.split("*");
      const score = pieces.join("").length;
      if (score > (best?.score ?? -1) && fits(name, pieces)) best = { holder, score };
    }
  }
  return best?.holder;
}

function fits(name: string, [first = "", ...rest]: readonly string[]): boolean {
  const last = rest.pop();
  if (last === undefined || !name.startsWith(first)) return false;
  let end = first.length;
  for (const piece of rest) {
    const start = name.indexOf(piece, end);
    if (start < 0) return false;
    end = start + piece.length;
  }
  return name.slice(end).endsWith(last);
}
