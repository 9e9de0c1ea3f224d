import { z } from "zod";
import { canonicalJson } from "../../../proto/support/json.ts";
import { storedLabelSchema } from "../../guards/labels/label.ts";
import { digestOf } from "../../state/records/records.ts";

const readingSchema = z.object({
  tool: z.string(),
  /** Like the value, in canonical JSON. */
  arguments: z.string(),
  path: z.string().optional(),
  value: z.string(),
});

export const actionSchema = z.object({
  tenant: z.string(),
  user: z.string().optional(),
  service: z.string().optional(),
  endUser: z.string().optional(),
  /** Digests of the requester's key or token holder, and of the session if it has a name. */
  requester: z.string(),
  session: z.string().optional(),
  tool: z.string(),
  origin: z.string(),
  /** Of the tool's pinned definition. */
  toolDigest: z.string(),
  recipients: z.array(z.string()),
  label: storedLabelSchema,
  /** As they will be sent, in canonical JSON. */
  arguments: z.string(),
  handleVersions: z.array(z.string()),
  /** `approval`, and the checks that have failed. */
  checks: z.array(z.string()),
  /** The caller's own id for it, and a digest of the session, tool and arguments as they came. */
  operation: z.object({ id: z.string(), call: z.string() }).optional(),
  preconditions: z.array(readingSchema).optional(),
});

/** Exactly what a person is asked to approve. */
export type Action = z.output<typeof actionSchema>;
export type PreconditionReading = z.output<typeof readingSchema>;
export type Asker = Pick<Action, "tenant" | "requester" | "endUser">;

/** The same for a client that asks again, whatever id it gives. */
export function callOf(action: Action): string {
  const { session, tool, arguments: text } = action;
  return digestOf("operation", askerOf(action), session, tool, text);
}

/** Whose approval it is, and whose room it takes. */
export function askerOf({ requester, endUser }: Asker): string {
  return endUser === undefined ? requester : digestOf("end user", requester, endUser);
}

/** Changes with anything at all in the action. */
export function bindingOf(action: Action): string {
  return digestOf("binding", canonicalJson(action));
}
