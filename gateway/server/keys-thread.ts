// Reads each edition of the keys file. Parsing thousands of keys would stall every stream.

import { type KeyRules, keyHashOf } from "../../proto/config/keys.ts";
import { type FileKeys, KeysReader } from "../../proto/config/keys-file.ts";
import { type Outcome, outcomeOf } from "../../proto/threads/outcome.ts";
import { readSettled } from "./settled-file.ts";

export interface KeysTask {
  readonly path: string;
  readonly rules: KeyRules;
  readonly batchSize: number;
}

export interface KeysReply extends Omit<FileKeys, "keys"> {
  /** The keys, as JSON lists. Unlike one long message, they can be unpacked a few at a time. */
  readonly batches: readonly string[];
}

const reader = new KeysReader(process.env);
let last: { text: string; ending: string | undefined; isCutShort: boolean } | undefined;

export default (task: KeysTask): Promise<Outcome<KeysReply>> => outcomeOf(() => read(task));

async function read({ path, rules, batchSize }: KeysTask): Promise<KeysReply> {
  const text = await readSettled(path);
  const { keys, list, verdicts: _verdicts, ...reading } = reader.read(path, text, rules);
  const ending = list.layout.pieces.at(-1)?.text;
  let { isCutShort } = reading;
  // A broken end that outlasts an edit above it is a slip of the pen, and no failed write.
  if (isCutShort && ending !== undefined && ending === last?.ending) {
    isCutShort = text === last.text && last.isCutShort;
  }
  last = { text, ending, isCutShort };

  const hashed = keys.map((entry) =>
    entry.key === undefined ? entry : { ...entry, key: undefined, sha256: keyHashOf(entry) },
  );
  const batches: string[] = [];
  for (let first = 0; first < hashed.length; first += batchSize) {
    batches.push(JSON.stringify(hashed.slice(first, first + batchSize)));
  }
  return { ...reading, batches, isCutShort };
}
