import { z } from "zod";
import { name } from "./fields.ts";

const price = z.number().min(0).max(1e9);

/** For a million tokens, in any one currency. */
export const pricesSchema = z.strictObject({
  prompt: price.default(0).describe("For prompt tokens."),
  cached: price.optional().describe("For cached ones. By default, `prompt`."),
  output: price.default(0).describe("For output tokens."),
});

const tokens = z.int().min(0).optional();
const cost = z.number().min(0).optional();

const budgetSchema = z
  .strictObject({
    tenant: name.describe("Whose it is."),
    key: name.optional().describe("Narrows it to the key of this name."),
    user: name.optional().describe("Narrows it to this user, in place of `eachUser`."),
    eachUser: z.boolean().optional().describe("Gives each user this much."),
    monthlyTokens: tokens.describe("Tokens a month."),
    monthlyCost: cost.describe("Cost a month."),
    dailyTokens: tokens.describe("Tokens a day."),
    dailyCost: cost.describe("Cost a day."),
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
  enabled: z.boolean().default(true).describe("`false` counts nothing."),
  retentionDays: z.int().min(1).max(3660).default(400).describe("How long counts are kept."),
  exactPrompts: z
    .boolean()
    .default(true)
    .describe("Asks engines for counts with every chunk, to bill cut-off replies exactly."),
  budgets: z.array(budgetSchema).default([]).describe("Limits on spending."),
});

export type Prices = z.output<typeof pricesSchema>;
export type Budget = z.output<typeof budgetSchema>;
export type UsageSettings = z.output<typeof usageSchema>;
