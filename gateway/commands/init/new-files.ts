import { closeSync, lstatSync, mkdirSync, openSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { InputError, systemCodeOf } from "../../../proto/input/input-error.ts";

const OWNER_ONLY = 0o600;

/** A link that leads nowhere is in the way too. */
export function refuseExisting(paths: Iterable<string>): void {
  for (const path of paths) {
    const found = writing(path, () => lstatSync(path, { throwIfNoEntry: false }));
    if (found) throw new InputError(`${path} exists already; choose another folder with --out`);
  }
}

/** Writes files, by path, that only their owner can read. If that or `check` fails, none is left. */
export function writeAllOrNone<Result>(
  files: ReadonlyMap<string, string>,
  check: () => Result,
): Result {
  refuseExisting(files.keys());
  const made: string[] = [];
  try {
    for (const [path, text] of files) writing(path, () => create(path, text, made));
    return check();
  } catch (error) {
    for (const path of made) rmSync(path, { force: true });
    throw error;
  }
}

function create(path: string, text: string, made: string[]): void {
  mkdirSync(dirname(path), { recursive: true });
  const file = openSync(path, "wx", OWNER_ONLY);
  made.push(path);
  try {
    writeFileSync(file, text);
  } finally {
    closeSync(file);
  }
}

function writing<Result>(path: string, work: () => Result): Result {
  try {
    return work();
  } catch (error) {
    throw new InputError(`${path} cannot be written (${systemCodeOf(error)})`);
  }
}
