// Tenants that fill a cache with one-off prompts, for the tests of floors on each engine.
import { say, user } from "./gateway.ts";

/** Keys named `t0` onwards, each the only one of its tenant. */
export const tenantKeys = (count) =>
  Array.from({ length: count }, (_, index) => user(`t${index}`, { tenant: `t${index}` }));

/** `textOf(length)` makes fresh text of about that many of the engine's tokens. */
export function floodTools(gateway, textOf, promptTokens = 300) {
  /** Sends one-off prompts of at least `tokens` in all. */
  async function flood(name, tokens) {
    for (let sent = 0; sent < tokens; ) {
      sent += (await gateway.chat(name, say(textOf(Math.min(tokens, 900))))).prompt;
    }
  }

  /** How many tokens of a new prompt are computed again when it is repeated. At best, a block. */
  async function missedOnRepeat(name, tokens = promptTokens) {
    const messages = say(textOf(tokens));
    await gateway.chat(name, messages);
    const { prompt, cached = 0 } = await gateway.chat(name, messages);
    return prompt - cached;
  }
  return { flood, missedOnRepeat };
}
