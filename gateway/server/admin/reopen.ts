import { z } from "zod";
import { SERVER_URL_FORMS, serverRootOf } from "../../../proto/input/server-url.ts";
import type { ServerHistories } from "../../isolation/server-history.ts";

/** A rank's name stands for its server, since ranks restart together. */
const serverUrl = z.string().transform((text, context) => {
  const url = serverRootOf(text.replace(/#\d+$/, ""));
  if (url === undefined) context.addIssue(`expected ${SERVER_URL_FORMS}`);
  return url ?? z.NEVER;
});

export const reopeningSchema = z.strictObject({ replica: serverUrl }, "expected replica");

export interface ReopenReply {
  readonly schemaVersion: 1;
  /** The replicas that were closed for a leak, and will now be probed as if they were new. */
  readonly reopened: readonly string[];
}

export async function reopen(
  { replica }: z.output<typeof reopeningSchema>,
  histories: ServerHistories,
): Promise<ReopenReply> {
  return { schemaVersion: 1, reopened: await histories.reopen(replica) };
}
