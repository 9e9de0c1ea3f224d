// A renderer makes a link from a few pairs of characters, whatever stands around them. Each rule
// here puts something between such a pair. No rule reads past white space or removes a character, so
// none needs to know Markdown's blocks, and a stream can be treated a word at a time.
import { createRequire } from "node:module";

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
const PLAIN_PATH = String.raw`(?:/(?:(?!www\.)[\w.%-])+)*`;
const PLAIN_URL = new RegExp(
  String.raw`(${START})((?:${LABEL}\.){0,20}${LABEL})(?::\d{1,5})?${HOST_END}${PLAIN_PATH}`,
  "gi",
);

/** Any scheme's, and those of a URL that has none. Markdown drops a backslash before a slash. */
const SLASHES = /(?<!\\)(?:\\*\/){2,}/g;
const DOT = /(?<!\\)\\*\.(?=([a-z0-9]+|\p{L}+))/giu;
const WWW_DOT = /(?<=www)\\*\./gi;
const PATH_AFTER = /^\.?(?::\d*)?\\*(?:[/#]|\?.)/;
const MAIL_HOST_BEFORE = /[a-z0-9]@[a-z0-9.-]*$/i;
const MAX_HOST_LENGTH = 253;
/** A tag with no attribute loads nothing, unless its content is code. */
const TAG = /<(?=[a-z/!?])(?!\/[a-z][\w-]*>|(?!script>|style>)[a-z][\w-]*>)/gi;
/** Some renderers look for URLs after they have decoded these. */
const ENTITY = /&(?=#|[a-z][a-z0-9]*;)(?!(?:amp|lt|gt|quot|nbsp);)/gi;
const DESTINATION = /\](?=[(:])/g;
const MAY_LINK = /[./\]<&]/;

/** Returns `word` itself if it links to no host but an allowed one. `next` is the white space after it. */
export function inertWord(word: string, rules: LinkRules, next = ""): string {
  if (!MAY_LINK.test(word)) return word;
  // A comment in code.
  if (next === " " && /^\/+$/.test(word)) return word;

  const allowed = [...word.matchAll(PLAIN_URL)].filter(([, , host = ""]) => rules.isAllowed(host));
  const isKept = (at: number): boolean =>
    allowed.some(({ index, 0: url }) => at >= index && at < index + url.length);
  const opensAllowed = (at: number): boolean =>
    allowed.some(({ index, 1: scheme }) => index === at && scheme !== "");

  const insertions = new Map<number, string>();
  const insert = (at: number, text: string): void =>
    void insertions.set(at, (insertions.get(at) ?? "") + text);
  const inContext = rules.isInJson ? `${word}"` : word;
  const dots = [...word.matchAll(DOT)].filter((dot) => endsHost(inContext, dot));
  const pairs = [...word.matchAll(SLASHES), ...word.matchAll(WWW_DOT), ...dots];
  const ends = new Map(pairs.map(({ index, 0: pair }) => [index, index + pair.length]));
  for (const [start, end] of [...ends].sort(([left], [right]) => left - right)) {
    if (isKept(start)) continue;
    insert(start, "[");
    insert(end, /[(:]/.test(word[end] ?? "") ? "] " : "]");
  }
  for (const { index } of [...word.matchAll(TAG), ...word.matchAll(ENTITY)]) insert(index + 1, " ");
  for (const { index } of word.matchAll(DESTINATION)) {
    if (word[index + 1] === ":" || !opensAllowed(index + 2)) insert(index + 1, " ");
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
  return before.lastIndexOf(".") > before.lastIndexOf("/") && !MAIL_HOST_BEFORE.test(before);
}
