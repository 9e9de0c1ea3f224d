import { z } from "zod";
import { name } from "../../../proto/config/fields.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Deployment } from "../deployment.ts";

export const vouchingSchema = z.strictObject(
  { tenant: name, store: name },
  "expected tenant and store",
);

/** The operator vouches that a memory or file system holds nothing that its record lacks. */
export async function vouch(
  { tenant, store }: z.output<typeof vouchingSchema>,
  { stores }: Deployment,
): Promise<object> {
  if (!(await stores.writtenLabels.vouch(tenant, store))) {
    throw new GatewayError("not_found", "This tenant has written nothing labelled to that store.");
  }
  return { schemaVersion: 1, tenant, store };
}
