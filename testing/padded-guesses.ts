import { freshText, say } from "./gateway.ts";

/** A busy machine's overruns would otherwise narrow a caller too. */
export const paddedPolicies = (scope) => ({
  default: { scope, padding: { auto: true, overrunsPerHour: 1000 } },
});

/** What `send` resolves with, and the cached tokens that the gateway counted meanwhile. */
export async function withCachedTokens(gateway, send) {
  const count = async () => (await gateway.metric("tokens_total", "cached")) ?? 0;
  const before = await count();
  const reply = await send();
  return { reply, cached: (await count()) - before };
}

/** Whether alice hits on a repeat of her own text, and whether bob hits on a right guess at it. */
export async function ownerAndGuessHits(gateway) {
  const messages = say(freshText(200));
  const hits = async (name) =>
    (await withCachedTokens(gateway, () => gateway.chat(name, messages))).cached > 150;
  await hits("alice");
  return { owner: await hits("alice"), guess: await hits("bob") };
}
