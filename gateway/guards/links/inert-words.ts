// A renderer makes a link from a few pairs of characters, whatever stands around them. Each rule
// here puts something between such a pair. No rule reads past white space or removes a character, so
// a stream can be treated a word at a time. In code, those rules are kept without which a window
// that misreads the code would fetch something, or a terminal would show a link.
import { createRequire } from "node:module";
import { UNKNOWN_POSITION, type WordPosition } from "./code-tracker.ts";

const TOP_LEVEL_DOMAINS = new Set<string>(createRequire(import.meta.url)("tlds"));

export interface LinkRules {
  isAllowed(host: string): boolean;
  /** What follows a word there need not be white space, so a host that ends one gets a `/`. */
  readonly isInJson?: boolean;
}

const LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?";
const START = `https?://|(?<=^[("'*]{0,3})`;
/** Nothing after these can change the host, for any parser. */
const HOST_END = String.raw`(?=[?#]|/(?!\\*/)|[.,;:!?)\]>*"'_\x60]{0,8}$)`;
/** Any other may be emphasis, after which a new link can start. */
const INNER_UNDERSCORE = "(?<=[a-z0-9])_(?=[a-z0-9])";
const PLAIN_PATH = String.raw`(?:/(?:(?!www\.)[a-z0-9.-]|${INNER_UNDERSCORE})+)*`;
const PORT = String.raw`(?::(?:[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d))?`;
const PLAIN_URL = new RegExp(
  String.raw`(${START})((?:${LABEL}\.){0,20}${LABEL})${PORT}${HOST_END}${PLAIN_PATH}`,
  "gi",
);
/** A URL that every renderer takes whole, so that no name in its query is a link of its own. */
const WHOLE_URL = new RegExp(
  String.raw`(?<=^[("'*]{0,3}|\]\()https?://(?:${LABEL}\.){1,8}${LABEL}` +
    String.raw`(?=[/?#])(?:(?!www\.)(?:[a-z0-9%=+#-]|${INNER_UNDERSCORE}|[.?&](?=[a-z0-9])|/(?!/)))*`,
  "giy",
);

/** Any scheme's, and those of a URL that has none. Markdown drops a backslash before a slash. */
const SLASHES = /(?<!\\)(?:\\*\/){2,}/g;
const HOST_AFTER = /^\[|localhost|\../i;
const DOT = /(?<!\\)\\*\.(?=([a-z0-9]+|\p{L}+))/giu;
const WWW_DOT = /(?<=www)\\*\./gi;
const PATH_AFTER = /^\.?(?::\d*)?\\*(?:[/#]|\?.)/;
/** Here and in a folder, `www.` and `.xn` get brackets, after which a new host would start. */
const MAIL_HOST_BEFORE = /[a-z0-9]@(?:(?!www\b|\.xn)[a-z0-9.-])*$/i;
/** A name in a folder, as in `src/a.test.py`. No renderer starts a host there. */
const FOLDER_BEFORE = /[a-z0-9]\/(?:(?!www\b|\.xn)[a-z0-9.-])+$/i;
const MAX_HOST_LENGTH = 253;
/** A tag with no attribute loads nothing, unless its content is code. */
const TAG = /<(?=[a-z/!?])(?!\/[a-z][\w-]*>|(?!script>|style>)[a-z][\w-]*>)/gi;
/** Some renderers look for URLs after they have decoded these. */
const ENTITY = /&(?=#|[a-z][a-z0-9]*;)(?!(?:amp|lt|gt|quot|nbsp);)/gi;
const DESTINATION = /\](?=[(:])/g;
/** A definition starts its line, and has no bracket in its label. */
const INDEX_BEFORE = /[\w)\]]\[[^[]*$/;
/** As a destination, this could name no host. */
const ARGUMENTS = /^\((?:[\w.,"'[\]*-]*[()]|[\w.,"'[\]*-]+$)/;
const MAY_LINK = /[./\]<&]/;

/** Returns `word` itself if it links to no host but an allowed one. */
export function inertWord(
  word: string,
  rules: LinkRules,
  position: WordPosition = UNKNOWN_POSITION,
): string {
  if (!MAY_LINK.test(word)) return word;

  const allowed = [...word.matchAll(PLAIN_URL)].filter(([, , host = ""]) => rules.isAllowed(host));
  const isKept = (at: number): boolean =>
    allowed.some(({ index, 0: url }) => at >= index && at < index + url.length);
  const opensAllowed = (at: number): boolean =>
    allowed.some(({ index, 1: scheme }) => index === at && scheme !== "");

  const insertions = new Map<number, string>();
  const insert = (at: number, text: string): void =>
    void insertions.set(at, (insertions.get(at) ?? "") + text);
  const inContext = rules.isInJson ? `${word}"` : word;
  const isProse = ({ index }: RegExpExecArray): boolean => !position.isCode(word, index);
  const wholeUrls = allowed.map(({ index }) => [index, wholeUrlEnd(word, index)] as const);
  const dots = [...word.matchAll(DOT)]
    .filter((dot) => endsHost(inContext, dot) && isProse(dot))
    .filter(({ index }) => !wholeUrls.some(([start, end]) => index >= start && index < end));
  const slashes = [...word.matchAll(SLASHES)].filter((pair) => startsHost(inContext, pair));
  const pairs = [...slashes, ...word.matchAll(WWW_DOT), ...dots];
  const ends = new Map(pairs.map(({ index, 0: pair }) => [index, index + pair.length]));
  for (const [start, end] of [...ends].sort(([left], [right]) => left - right)) {
    if (isKept(start)) continue;
    insert(start, "[");
    insert(end, /[(:]/.test(word[end] ?? "") ? "] " : "]");
  }
  const entities = [...word.matchAll(ENTITY)].filter(isProse);
  for (const { index } of [...word.matchAll(TAG), ...entities]) insert(index + 1, " ");
  for (const { index } of word.matchAll(DESTINATION)) {
    const isHarmless =
      word[index + 1] === ":"
        ? INDEX_BEFORE.test(position.lineStart + word.slice(0, index))
        : opensAllowed(index + 2) ||
          (ARGUMENTS.test(word.slice(index + 1)) && position.isCode(word, index));
    if (!isHarmless) insert(index + 1, " ");
  }
  for (const { index, 0: url, 1: scheme = "" } of rules.isInJson ? allowed : []) {
    const end = index + url.length;
    const isOpen = !url.includes("/", scheme.length) && !/[/?#]/.test(word[end] ?? "");
    if (isOpen && scheme !== "") insert(end, "/");
  }
  if (insertions.size === 0) return word;
  return Array.from(
    { length: word.length + 1 },
    (_, at) => (insertions.get(at) ?? "") + (word[at] ?? ""),
  ).join("");
}

function wholeUrlEnd(word: string, start: number): number {
  WHOLE_URL.lastIndex = start;
  return start + (WHOLE_URL.exec(word)?.[0].length ?? 0);
}

/** Not so in `a//b`, or in a comment such as `//!`. */
function startsHost(word: string, { index, 0: slashes }: RegExpExecArray): boolean {
  const before = word[index - 1] ?? "";
  if (before === ":") return true;
  if (slashes === "//" && /[a-z0-9]/i.test(before)) return false;
  return HOST_AFTER.test(word.slice(index + slashes.length));
}

/**
 * Whether a dot is the last of a bare host that can carry data, in a path or in a name below it.
 * `main.py` and a mail address carry none, and are left as they are.
 */
function endsHost(word: string, { index, 0: dot, 1: label = "" }: RegExpExecArray): boolean {
  const before = word.slice(Math.max(0, index - MAX_HOST_LENGTH), index);
  const hasPath = PATH_AFTER.test(word.slice(index + dot.length + label.length));
  if (/^\d+$/.test(label)) return hasPath && /\d\.\d+\.\d+$/.test(before);
  if (!TOP_LEVEL_DOMAINS.has(label.toLowerCase()) && label.toLowerCase() !== "xn") return false;
  if (hasPath || label.toLowerCase() === "xn") return true;
  if (FOLDER_BEFORE.test(before)) return false;
  return before.lastIndexOf(".") > before.lastIndexOf("/") && !MAIL_HOST_BEFORE.test(before);
}
