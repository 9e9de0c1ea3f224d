import { z } from "zod";
import { name } from "./fields.ts";

const price = z.number().min(0).max(1e9);

/** For a million tokens, in any one currency. */
export const pricesSchema = z.strictObject({
  prompt: price.default(0),
  /** By default, the price of any other prompt token. */
  cached: price.optional(),
  output: price.default(0),
});

const tokens = z.int().min(0).optional();
const cost = z.number().min(0).optional();

const budgetSchema = z
  .strictObject({
    tenant: name,
    /** A key's name. Without this, `user` or `eachUser`, the budget is the whole tenant's. */
    key: name.optional(),
    /** For this user, it takes the place of the tenant's `eachUser` budget. */
    user: name.optional(),
    /** Every user of the tenant has this much to itself. */
    eachUser: z.boolean().optional(),
    monthlyTokens: tokens,
    monthlyCost: cost,
    dailyTokens: tokens,
    dailyCost: cost,
  })
  .refine(
    ({ monthlyTokens, monthlyCost, dailyTokens, dailyCost }) =>
      (monthlyTokens ?? monthlyCost ?? dailyTokens ?? dailyCost) !== undefined,
    { error: "expected monthlyTokens, monthlyCost, dailyTokens or dailyCost" },
  )
  .refine(({ key, user, eachUser }) => [key, user, eachUser].filter(Boolean).length <= 1, {
    error: "expected only one of key, user and eachUser",
  });

export const usageSchema = z.strictObject({
  enabled: z.boolean().default(true),
  retentionDays: z.int().min(1).max(3660).default(400),
  /** Has vLLM and SGLang count with every chunk, so that a reply that is cut short has its prompt's length. */
  exactPrompts: z.boolean().default(true),
  budgets: z.array(budgetSchema).default([]),
});

export type Prices = z.output<typeof pricesSchema>;
export type Budget = z.output<typeof budgetSchema>;
export type UsageSettings = z.output<typeof usageSchema>;
