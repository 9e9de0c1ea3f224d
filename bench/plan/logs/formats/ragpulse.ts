import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { InputError } from "../../../../proto/input/input-error.ts";
import { jsonLinesOf } from "../../../rows/json-rows.ts";
import type { Format } from "./format.ts";
import { mooncake } from "./mooncake.ts";

const MAX_CHUNKS = 5_000_000;

/** In the order of the prompt. All groups draw their ids from one sequence. */
const GROUPS = [
  { name: "sys_prompt", file: "1_sys_prompt.jsonl", idField: "sys_prompt_id" },
  { name: "passages_ids", file: "2_passages.jsonl", idField: "passage_id" },
  { name: "history", file: "3_history.jsonl", idField: "history_id" },
  { name: "web_search", file: "5_web_search.jsonl", idField: "web_search_id" },
  { name: "user_input", file: "4_user_input.jsonl", idField: "user_input_id" },
];

export const CHUNK_FILES = GROUPS.map(({ file }) => file);

/** flashserve/RAGPulse. A prompt is a list of chunks, whose lengths are in five other files. */
export const ragpulse: Format = {
  title: "a RAGPulse trace",
  signature: "hash_ids.sys_prompt",
  columns: mooncake.columns,
  timeUnit: "s",
  blockTokens: 1,
  recognizes: (first) => first.has("hash_ids.sys_prompt"),
  async open({ trace }) {
    const lengths = await chunkLengthsBeside(trace);
    const paths = GROUPS.map(({ name }) => `hash_ids.${name}`);
    return (row) => {
      const hashIds = paths.flatMap((path) => row.ids(path));
      const chunkTokens = hashIds.map(
        (id) => lengths.get(id) ?? row.fail(`no file beside the trace gives chunk ${id}'s length`),
      );
      return { hashIds, chunkTokens, openingBlocks: row.ids("hash_ids.sys_prompt").length };
    };
  },
};

async function chunkLengthsBeside(trace: string): Promise<Map<number, number>> {
  const lengths = new Map<number, number>();
  for (const { file, idField } of GROUPS) {
    const path = join(dirname(trace), file);
    if (!existsSync(path))
      throw new InputError(`${trace}: a RAGPulse trace needs ${file} in the same folder`);
    for await (const row of jsonLinesOf(path)) {
      if (lengths.size >= MAX_CHUNKS) row.fail(`more than ${MAX_CHUNKS} chunks`);
      const id = row.count(idField) ?? row.fail(`${idField}: missing`);
      lengths.set(id, row.count("token_length") ?? row.fail("token_length: missing"));
    }
  }
  return lengths;
}
