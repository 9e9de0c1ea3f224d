import { z } from "zod";
import { formatAddress, parseAddress } from "../address.ts";
import { positiveInt, workerSettingsSchema, workerTokenSchema } from "../worker-settings.ts";
import { name, replicaList } from "./fields.ts";

const budgetSchema = z
  .strictObject({
    tenant: name,
    user: name.optional(),
    capTokens: positiveInt.optional(),
    reserveTokens: positiveInt.optional(),
  })
  .refine(({ capTokens, reserveTokens }) => (capTokens ?? reserveTokens) !== undefined, {
    error: "expected capTokens, reserveTokens or both",
  })
  .refine(
    ({ capTokens = Number.POSITIVE_INFINITY, reserveTokens = 0 }) => reserveTokens <= capTokens,
    {
      error: "a reserve cannot be larger than its cap",
      path: ["reserveTokens"],
    },
  );

const commonFields = {
  healthIntervalMs: positiveInt.min(50).default(2000),
  /** How often public prompts are warmed again, whether or not anyone used them. */
  warmIntervalMs: positiveInt.min(100).max(86_400_000).default(60_000),
};

const ownWorkerFields = { ...commonFields, budgets: z.array(budgetSchema).default([]) };

const embeddedSchema = workerSettingsSchema.extend({
  engine: z.literal("embedded"),
  ...ownWorkerFields,
});

const workerSchema = z.strictObject({
  engine: z.literal("worker"),
  urls: replicaList(normaliseWorkerUrl, "expected grpc://host:port or grpcs://host:port"),
  token: workerTokenSchema,
  /** The certificate authority for `grpcs://` workers, if the system's do not cover them. */
  caFile: z.string().optional(),
  ...ownWorkerFields,
});

export const modelSchema = z.discriminatedUnion("engine", [embeddedSchema, workerSchema], {
  error: "expected an engine: embedded or worker",
});

export type Budget = z.output<typeof budgetSchema>;
export type EmbeddedModel = z.output<typeof embeddedSchema>;
export type WorkerModel = z.output<typeof workerSchema>;
export type ModelEntry = z.output<typeof modelSchema>;

function normaliseWorkerUrl(text: string): string | undefined {
  const match = /^(?:(?:grpc|http)(s?):\/\/)?([^/]+)\/?$/.exec(text);
  const address = parseAddress(match?.[2] ?? "");
  return address && `grpc${match?.[1] ?? ""}://${formatAddress(address)}`;
}
