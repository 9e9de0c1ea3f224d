import { z } from "zod";
import { ADDRESS_FORMS, parseAddress } from "../input/address.ts";

/** A tenant, user, session, role, policy or prompt. */
export const name = z.string().min(1).max(256);

export const credential = z
  .string()
  .regex(/^[!-~]+$/, "expected visible ASCII characters with no spaces");

/** For a credential that the gateway checks. Nothing slows down someone who guesses at it. */
export const MIN_KEY_LENGTH = 16;
export const TOO_SHORT = `expected at least ${MIN_KEY_LENGTH} characters, since a shorter key can be guessed`;

export const listenAddress = z.string(`expected ${ADDRESS_FORMS}`).transform((text, context) => {
  const address = parseAddress(text);
  if (address === undefined) context.addIssue(`expected ${ADDRESS_FORMS}`);
  return address ?? z.NEVER;
});

/** One server behind a model. With a `pool`, it serves the tenant of that name alone. */
export interface ReplicaAddress {
  readonly url: string;
  readonly pool?: string;
  /** Each address that the URL's host resolves to is a replica. */
  readonly dns?: boolean;
  /** It only computes prompts, for the other replicas to continue. */
  readonly prefill?: boolean;
}

/** A list of `url` or `{ url, pool }`, where `normalise` gives each address its one spelling. */
export function replicaList(
  normalise: (text: string) => string | undefined,
  expected: string,
): z.ZodType<ReplicaAddress[]> {
  const url = z.string(expected).transform((text, context) => {
    const normalised = normalise(text);
    if (normalised === undefined) context.addIssue(expected);
    return normalised ?? z.NEVER;
  });
  const replica = z.preprocess(
    (entry) => (typeof entry === "string" ? { url: entry } : entry),
    z.strictObject({
      url: url.describe("Its address."),
      pool: name.optional().describe("Dedicates it to this tenant."),
      dns: z.boolean().optional().describe("Makes each address of the host a replica."),
      prefill: z
        .boolean()
        .optional()
        .describe("On vLLM, it only computes prompts. The others must be llm-d sidecars."),
    }),
  );
  return z
    .array(replica)
    .min(1)
    .refine(
      (replicas) => new Set(replicas.map((entry) => entry.url)).size === replicas.length,
      "the same server is listed twice",
    );
}
