import type { Row } from "../../../rows/row.ts";
import type { Format } from "./format.ts";

const BLOCK_TOKENS = 512;

/** The FAST '25 traces of kvcache-ai/Mooncake, and those that others write in their shape. */
export const mooncake: Format = {
  title: "a Mooncake trace",
  signature: "timestamp, input_length, output_length",
  columns: {
    time: ["timestamp"],
    input: ["input_length"],
    output: ["output_length"],
    tenant: ["tenant", "tenant_id"],
    user: ["user", "user_id"],
    session: ["session", "session_id"],
    model: ["model"],
  },
  timeUnit: "ms",
  blockTokens: BLOCK_TOKENS,
  recognizes: (first) => first.has("timestamp", "input_length"),
  open({ blockTokens = BLOCK_TOKENS }, first) {
    const needsIds = first.value("hash_ids") !== undefined;
    return (row) =>
      needsIds || row.value("hash_ids") !== undefined
        ? { hashIds: blockIdsIn(row, blockTokens) }
        : {};
  },
};

export function blockIdsIn(row: Row, blockTokens: number, lengthField = "input_length"): number[] {
  const ids = row.ids("hash_ids");
  const tokens = row.count(lengthField) ?? row.fail(`${lengthField}: missing`);
  // Traces differ on whether a last partial block has an id.
  if (Math.abs(ids.length - tokens / blockTokens) <= 1) return ids;
  return row.fail(
    `${ids.length} hash_ids do not fit ${tokens} tokens in blocks of ${blockTokens}; check --block-tokens`,
  );
}
