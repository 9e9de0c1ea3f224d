import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";

/** Each rate is a bucket that refills evenly, and holds `burstSeconds` of its rate. */
export const rateSchema = z.strictObject({
  requestsPerMinute: positiveInt.optional().describe("Requests allowed."),
  tokensPerMinute: positiveInt.optional().describe("Prompt and output tokens allowed."),
  burstSeconds: positiveInt
    .max(86_400)
    .default(60)
    .describe("How much unused rate can be saved up."),
});

export type Rate = z.output<typeof rateSchema>;
