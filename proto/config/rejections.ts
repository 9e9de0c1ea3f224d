import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { name } from "./fields.ts";

/** From the one that tells a model least. */
export const REJECTION_DETAILS = ["none", "rule", "explanation"] as const;
export type RejectionDetail = (typeof REJECTION_DETAILS)[number];

export const rejectionsSchema = z.strictObject({
  limit: positiveInt
    .optional()
    .describe("After this many rejected calls, a session may call only in-house tools."),
  keep: z
    .array(name)
    .optional()
    .describe("The in-house recipients. By default, those that every list of `readers` names."),
  detail: z.enum(REJECTION_DETAILS).optional().describe("What a rejection tells the model."),
});
