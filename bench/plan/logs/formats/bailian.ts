import type { Format } from "./format.ts";
import { blockIdsIn, mooncake } from "./mooncake.ts";

const BLOCK_TOKENS = 16;
const NO_PARENT = "-1";

/** alibaba-edu/qwen-bailian-usagetraces-anon. Each turn has its own `chat_id`. */
export const bailian: Format = {
  title: "a Bailian trace",
  signature: "chat_id, parent_chat_id, hash_ids",
  columns: mooncake.columns,
  timeUnit: "s",
  blockTokens: BLOCK_TOKENS,
  recognizes: (first) => first.has("chat_id", "parent_chat_id", "hash_ids"),
  open({ blockTokens = BLOCK_TOKENS }) {
    return (row) => {
      const id = row.name("chat_id") ?? row.fail("chat_id: missing");
      const parent = row.name("parent_chat_id");
      return {
        hashIds: blockIdsIn(row, blockTokens),
        turn: { id, parent: parent === NO_PARENT ? undefined : parent },
      };
    };
  },
};
