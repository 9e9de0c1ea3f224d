import { hash } from "node:crypto";

/**
 * What a double says of the token after `prompt`: `count` log probabilities that follow from the whole
 * prompt, as a model's do. A `drift` stands for the rounding of a real kernel.
 */
export function logprobsAfter(prompt, token, count, drift = 0) {
  const digest = hash("sha256", prompt, "buffer");
  const top = Array.from({ length: Math.max(1, count) }, (_, rank) => ({
    token: rank === 0 ? token : `${token}${rank}`,
    logprob: -1 - rank - digest[rank] / 256 - drift,
    bytes: null,
  }));
  return { ...top[0], top: top.slice(0, count) };
}
