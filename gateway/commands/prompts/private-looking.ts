const MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}";

/** Every repetition is bounded, so that no line takes long to search. */
const PATTERNS = {
  key: [
    /\b(?:sk|pk|rk|kvf|gh[pousr]|glpat|hf|xox[abp])[-_][\w-]{16,200}/,
    /\bAKIA[A-Z0-9]{16}\b|\beyJ[\w-]{16,400}|-----BEGIN [A-Z ]{0,20}PRIVATE KEY/,
    /\b[0-9a-f]{32,128}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b/i,
    /\b(?:password|secret|token|api[ _-]?key)["']? ?[:=] ?["']?(?=[\w+/-]{0,80}\d)[\w+/-]{8,200}/i,
  ],
  path: [
    /(?<![\w.])\/(?:home|Users|root|tmp|var|mnt|srv|opt|workspaces?)\/[\w./@-]{1,200}/,
    /\b[A-Z]:\\{1,2}[\w.\\-]{1,200}/,
  ],
  address: [
    /\b[\w.+-]{1,64}@[\w-]{1,63}\.[\w.-]{2,200}/,
    /\b(?:\d{1,3}\.){3}\d{1,3}\b/,
    /\b[a-z]{2,10}:\/\/[\w.:@-]{1,200}/,
  ],
  date: [
    /\b20\d\d-\d\d-\d\d|\b\d\d?[/.]\d\d?[/.]20\d\d\b/,
    new RegExp(`\\b(?:${MONTH} \\d\\d?,?|\\d\\d? ${MONTH}) 20\\d\\d\\b`),
  ],
} as const;

const SHOWN_KEY_LENGTH = 6;

export interface Suspect {
  readonly line: number;
  readonly kind: keyof typeof PATTERNS;
  /** Only the start of a key. */
  readonly text: string;
}

/** What looks private in a text, once for each line and kind. It is a help to a reader, and no proof. */
export function privateLookingIn(text: string): Suspect[] {
  const kinds = Object.keys(PATTERNS) as Suspect["kind"][];
  return text.split("\n").flatMap((content, index) =>
    kinds.flatMap((kind) => {
      const found = PATTERNS[kind].map((pattern) => pattern.exec(content)?.[0]).find(Boolean);
      if (found === undefined) return [];
      const shown = kind === "key" ? `${found.slice(0, SHOWN_KEY_LENGTH)}…` : found;
      return [{ line: index + 1, kind, text: shown.replace(/\/\/.*@/, "//…@") }];
    }),
  );
}

/** The same for JSON, where an escaped line break would join a key or a path to the letter `n`. */
export function privateLookingInJson(json: string): Suspect[] {
  const spaced = json.replace(/\\(.)/g, (pair, letter) => (/[nrt]/.test(letter) ? "\0" : pair));
  return spaced.split("\n").flatMap((content, index) => {
    const suspects = privateLookingIn(content.replaceAll("\0", "\n").replaceAll('\\"', '"'));
    return suspects.map((suspect) => ({ ...suspect, line: index + 1 }));
  });
}

/** In a draft's files, which are given by path. */
export function suspectsIn(files: ReadonlyMap<string, string>): (Suspect & { file: string })[] {
  return [...files].flatMap(([file, content]) => {
    const search = file.endsWith(".json") ? privateLookingInJson : privateLookingIn;
    return search(content).map((suspect) => ({ file, ...suspect }));
  });
}
