import { type Dirent, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { unreadable } from "../../../proto/input/file-bytes.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { CHUNK_FILES } from "./formats/ragpulse.ts";

const MAX_FILES = 100_000;
/** What is published or saved beside logs. Any other file must be a log, so that none is lost. */
const NOT_A_LOG =
  /^\.|\.md$|^(?:__MACOSX|_SUCCESS|thumbs\.db|(?:licen[cs]e|readme|notice)(?:-(?:mit|apache))?(?:\.txt|\.rst)?)$/i;

/** The file itself, or the logs in a folder and below it, in order of name. */
export function logFilesAt(path: string): string[] {
  if (!isFolder(path)) return [path];
  const files = new Set<string>();
  const folders = [path];
  for (const folder of folders) {
    for (const entry of entriesIn(folder)) {
      if (NOT_A_LOG.test(entry.name) || CHUNK_FILES.includes(entry.name)) continue;
      if (entry.isDirectory()) folders.push(join(folder, entry.name));
      else files.add(join(folder, entry.name));
    }
    if (files.size + folders.length > MAX_FILES)
      throw new InputError(`${path}: over ${MAX_FILES} files; plan from a part of it`);
  }
  const twice = [...files].find((file) => files.has(`${file}.gz`));
  if (twice)
    throw new InputError(`${twice}: its .gz is beside it; remove one, or both would count`);
  return [...files].sort();
}

function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory();
  } catch (error) {
    throw unreadable(path, error);
  }
}

function entriesIn(folder: string): Dirent[] {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch (error) {
    throw unreadable(folder, error);
  }
}
