/** The threat model's promises, by their short names. */
export const PROMISES = {
  P1: "no reuse across domains",
  P2: "public prompts computed once",
  P3: "no eviction across parties",
  P4: "replies independent of others",
  P5: "padded timing",
  P6: "fails closed",
  P7: "no feeling of others' work",
} as const;

export type PromiseId = keyof typeof PROMISES;

/** For a reader who has not seen the threat model. */
export const PROMISE_MEANINGS: Readonly<Record<PromiseId, string>> = {
  P1: "A request never reuses what a caller outside its scope has cached, so it cannot test guesses at their prompts.",
  P2: "A prompt that the operator has declared public is computed once for all who may read it.",
  P3: "A caller cannot push another's prompts out of the cache.",
  P4: "Usage, errors, headers and the choice of replica never depend on another caller's private text.",
  P5: "A hit in the cache takes as long as a miss.",
  P6: "When a promise cannot be kept, the request takes a safer mode or is refused.",
  P7: "The timing of a tenant's replies does not depend on other tenants' work.",
};
