import { stat } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { systemCodeOf } from "../../proto/input/input-error.ts";
import { readDamagedTextFile } from "../../proto/input/text-file.ts";

const STEP_MS = 25;
/** A file that is still being written may end between two keys, and so look whole. */
const QUIET_MS = 250;
/** After this, one quiet step will do. */
const PATIENCE_MS = 500;
/** A file that never rests is read from then on, and the longest reading is taken for whole. */
const DEADLINE_MS = 750;

/** Changes whenever the file does. */
export function stampOf(path: string): Promise<string> {
  return stat(path, { bigint: true }).then(
    ({ ino, size, mtimeNs, ctimeNs }) => `${path} ${ino} ${size} ${mtimeNs} ${ctimeNs}`,
    (error) => `${path} ${systemCodeOf(error)}`,
  );
}

/** Reads a file between two writes, and within a second however often it is written. */
export async function readSettled(path: string): Promise<string> {
  const startedMs = performance.now();
  let stamp = await stampOf(path);
  let changedMs = startedMs;
  let longest = "";
  for (;;) {
    await sleep(STEP_MS);
    const nowMs = performance.now();
    const isImpatient = nowMs - startedMs >= PATIENCE_MS;
    const text =
      isImpatient || nowMs - changedMs >= QUIET_MS ? readDamagedTextFile(path) : undefined;
    const latest = await stampOf(path);
    // A writer empties the file first, and may take a moment to fill it.
    if (text !== undefined && latest === stamp && text !== "") return text;
    if (text !== undefined && text.length >= longest.length) longest = text;
    if (nowMs - startedMs >= DEADLINE_MS) return longest;
    if (latest !== stamp) [stamp, changedMs] = [latest, nowMs];
  }
}
