import { InputError } from "../input/input-error.ts";
import { readDamagedTextFile } from "../input/text-file.ts";
import type { Config } from "./config.ts";
import { barredBy, type KeyVerdict, verdictOn, verdictOnText } from "./key-verdict.ts";
import { checkKeys, type KeyEntry, type KeyRules, keyHashOf } from "./keys.ts";
import { isUnreadable, type List, type ListItem, ListReader } from "./list-reader.ts";
import { formatPath, MAX_REPORTED_MISTAKES, type Mistake } from "./mistake.ts";
import { NOT_A_LIST } from "./yaml-list.ts";

/** What a keys file says. An entry with a mistake is left out, and holds back no other. */
export interface FileKeys {
  readonly keys: readonly KeyEntry[];
  /** Hashes of keys that must not work wherever else they are listed, the config included. */
  readonly barred: readonly string[];
  /** Hashes of the keys in entries that are left out. */
  readonly leftOut: readonly string[];
  /** The first few, each as `file:line: entry: what is wrong`. */
  readonly mistakes: readonly string[];
  /** The lines that those name. */
  readonly mistakeLines: readonly number[];
  /** It looks half written, so a key that is missing from its end may not have been deleted. */
  readonly isCutShort: boolean;
}

export interface KeysReading extends FileKeys {
  readonly list: List;
  /** One for each item of the list. */
  readonly verdicts: readonly KeyVerdict[];
}

export function keyRulesOf({ policies, admin, ownKeys }: Config): KeyRules {
  return { policyNames: Object.keys(policies), adminKey: admin?.key, otherKeys: ownKeys };
}

export function withFileKeys(config: Config, fileKeys: FileKeys): Config {
  const ownKeys = withDisabled(config.ownKeys, fileKeys.barred);
  return { ...config, fileKeys, keys: ownKeys.concat(fileKeys.keys) };
}

export function withDisabled(keys: readonly KeyEntry[], hashes: readonly string[]): KeyEntry[] {
  const barred = new Set(keys.length > 0 ? hashes : []);
  return keys.map((entry) =>
    barred.size > 0 && barred.has(keyHashOf(entry)) ? { ...entry, disabled: true } : entry,
  );
}

/** Throws only if the file cannot be read, or has nothing in it that could be a list. */
export function readKeysFile(path: string, rules: KeyRules, env: NodeJS.ProcessEnv): FileKeys {
  const text = readDamagedTextFile(path);
  const { list, verdicts: _verdicts, ...read } = new KeysReader(env).read(path, text, rules);
  const hasNoList = read.isCutShort && list.layout.pieces.length === 0;
  if (hasNoList) throw new InputError(read.mistakes.join("\n"));
  return read;
}

/** Reads editions of one keys file, and checks again only the entries that have changed. */
export class KeysReader {
  readonly #env: NodeJS.ProcessEnv;
  readonly #lists = new ListReader();
  readonly #verdicts = new WeakMap<ListItem["content"], KeyVerdict>();

  constructor(env: NodeJS.ProcessEnv) {
    this.#env = env;
  }

  read(path: string, text: string, rules: KeyRules): KeysReading {
    const list = this.#lists.read(text);
    const verdicts = list.items.map(({ content }) => this.#verdictOn(content));
    const { mistakes, ...sorted } = sortOut(verdicts, rules);
    return {
      ...sorted,
      ...reportOf(path, text, list, mistakes),
      isCutShort: looksCutShort(text, list, verdicts),
      list,
      verdicts,
    };
  }

  #verdictOn(content: ListItem["content"]): KeyVerdict {
    const known = this.#verdicts.get(content);
    if (known !== undefined) return known;
    const verdict = isUnreadable(content)
      ? verdictOnText(content.text, content.problem, this.#env)
      : verdictOn(content.data, this.#env);
    this.#verdicts.set(content, verdict);
    return verdict;
  }
}

/** Each mistake's path starts with the index of its entry. */
function sortOut(
  verdicts: readonly KeyVerdict[],
  rules: KeyRules,
): Pick<FileKeys, "keys" | "barred" | "leftOut"> & { mistakes: Mistake[] } {
  const barred = barredBy(verdicts);
  const isBarred = new Set(barred);
  const entries = verdicts.map(({ entry, hashes: [hash = ""] }) =>
    entry && !entry.disabled && isBarred.has(hash) ? { ...entry, disabled: true } : entry,
  );
  const misfits = [...checkKeys(entries, [], rules)];
  const leftOut = misfits.flatMap(({ path: [index] }) => verdicts[Number(index)]?.hashes ?? []);
  for (const { path } of misfits) entries[Number(path[0])] = undefined;

  const malformed: Mistake[] = verdicts.flatMap(({ mistakes }, index) =>
    mistakes.map(({ path, message }) => ({ path: [index, ...path], message })),
  );
  const mistakes = malformed.concat(misfits).sort((a, b) => Number(a.path[0]) - Number(b.path[0]));
  return { keys: entries.filter((entry) => entry !== undefined), barred, leftOut, mistakes };
}

/** A failed write leaves a blank file, or one that stops in the middle of a line or of its brackets. */
function looksCutShort(
  text: string,
  { layout, flaw }: List,
  verdicts: readonly KeyVerdict[],
): boolean {
  const last = verdicts.at(-1);
  if (flaw === undefined && (last === undefined || last.entry !== undefined)) return false;
  if (layout.isFlow) return layout.closingAt === undefined;
  const hasNoList = layout.pieces.length === 0 && layout.stray !== undefined;
  return hasNoList || text.trim() === "" || !/[\r\n}]/.test(text.slice(-1));
}

function reportOf(
  path: string,
  text: string,
  { items, flaw }: List,
  all: readonly Mistake[],
): Pick<FileKeys, "mistakes" | "mistakeLines"> {
  const placed = all.slice(0, MAX_REPORTED_MISTAKES).map((mistake) => {
    const { origin = 0, content } = items[Number(mistake.path[0])] ?? {};
    const offset = origin + (content && !isUnreadable(content) ? content.start : 0);
    const entry = mistake.message === NOT_A_LIST ? "" : `${formatPath(mistake.path)}: `;
    return { offset, problem: entry + mistake.message };
  });
  if (flaw !== undefined) placed.push(flaw);
  placed.sort((left, right) => left.offset - right.offset);

  let line = 1;
  const mistakeLines = placed.map(({ offset }, index) => {
    line += text.slice(placed[index - 1]?.offset, offset).match(/\r\n?|\n/g)?.length ?? 0;
    return line;
  });
  const mistakes = placed.map(({ problem }, index) => `${path}:${mistakeLines[index]}: ${problem}`);
  const unnamedCount = all.length - MAX_REPORTED_MISTAKES;
  if (unnamedCount > 0) mistakes.push(`${path}: and ${unnamedCount} more`);
  return { mistakes, mistakeLines };
}
