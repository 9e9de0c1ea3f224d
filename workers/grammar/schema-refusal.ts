import { Refusal } from "../../proto/worker/refusal.ts";

/** `reason` must quote nothing of the schema, which is as private as the prompt. */
export function schemaRefusal(reason: string): Refusal {
  return new Refusal(
    "invalid_request",
    `A JSON schema in response_format or tools cannot be enforced: ${reason}.`,
  );
}
