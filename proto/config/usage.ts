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

const monthlyBudgetSchema = z
  .strictObject({
    tenant: name,
    /** A key's name. Without it, the budget is the whole tenant's. */
    key: name.optional(),
    monthlyTokens: z.int().min(0).optional(),
    monthlyCost: z.number().min(0).optional(),
  })
  .refine(({ monthlyTokens, monthlyCost }) => (monthlyTokens ?? monthlyCost) !== undefined, {
    error: "expected monthlyTokens, monthlyCost or both",
  });

export const usageSchema = z.strictObject({
  enabled: z.boolean().default(true),
  retentionDays: z.int().min(1).max(3660).default(400),
  /** Has vLLM and SGLang count with every chunk, so that a reply that is cut short has its prompt's length. */
  exactPrompts: z.boolean().default(false),
  budgets: z.array(monthlyBudgetSchema).default([]),
});

export type Prices = z.output<typeof pricesSchema>;
export type MonthlyBudget = z.output<typeof monthlyBudgetSchema>;
export type UsageSettings = z.output<typeof usageSchema>;
