import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";

/** Each rate is a bucket that refills evenly, and holds `burstSeconds` of its rate. */
export const rateSchema = z.strictObject({
  requestsPerMinute: positiveInt.optional(),
  tokensPerMinute: positiveInt.optional(),
  burstSeconds: positiveInt.max(86_400).default(60),
});

export type Rate = z.output<typeof rateSchema>;
