import { checked } from "../../../../proto/input/checked.ts";
import { TRACE_VERSION, traceRecordSchema } from "../../../../proto/trace.ts";
import type { Format } from "./format.ts";

/** What the gateway records. */
export const kvfence: Format = {
  title: "a kvfence trace",
  signature: "version, atMs, parts",
  columns: {
    time: ["atMs"],
    input: ["promptTokens"],
    output: ["outputTokens"],
    tenant: ["tenant"],
    user: ["user"],
    session: ["session"],
    model: ["model"],
  },
  timeUnit: "ms",
  recognizes: (first) => first.has("version") && (first.has("atMs") || first.has("parts")),
  open: () => (row) => {
    if (Number(row.value("version")) > TRACE_VERSION)
      row.fail("this trace is from a newer kvfence");
    const { namedSession, split, partition, prefix, parts } = checked(
      traceRecordSchema,
      row.fields,
      row.at,
    );
    const shared = prefix && { partition: prefix.audience, prefixCharacters: prefix.characters };
    return { namedSession, split, partition, parts, ...shared };
  },
  // Its names are keyed hashes, which match nothing in a config.
  loggedIn: () => ({ tenant: undefined, user: undefined }),
};
