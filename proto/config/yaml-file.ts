import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  parseDocument,
  type YAMLError,
} from "yaml";
import { InputError, messageOf } from "../input/input-error.ts";
import { formatMistake, type KeyPath, MAX_REPORTED_MISTAKES, type Mistake } from "./mistake.ts";
import { expandVariables } from "./variables.ts";

/** A parsed YAML or JSON file, which reports each mistake as `file:line: key: what is wrong`. */
export class YamlFile {
  readonly document: Document;
  readonly #path: string;
  readonly #lines = new LineCounter();

  constructor(path: string, givenText: string) {
    const text = givenText.replace(/\r\n?/g, "\n");
    this.#path = path;
    // Pretty errors would quote the line, and the line may hold a key.
    this.document = parseDocument(text, {
      lineCounter: this.#lines,
      prettyErrors: false,
      merge: true,
    });
    const [syntaxError] = [...this.document.errors, ...this.document.warnings];
    if (syntaxError) throw this.errorAt(syntaxError.pos[0], explain(syntaxError, text));
  }

  /** Its data, with each `${NAME}` replaced. */
  expanded(env: NodeJS.ProcessEnv): unknown {
    const unsetVariables: Mistake[] = [];
    const data = expandVariables(this.#plainData(), env, unsetVariables);
    if (unsetVariables.length > 0) throw this.errorOf(unsetVariables);
    return data;
  }

  errorAt(offset: number, problem: string): InputError {
    return new InputError(`${this.#placeOf(offset)}: ${problem}`);
  }

  errorOf(mistakes: readonly Mistake[]): InputError {
    const report = mistakes
      .map((mistake) => ({ ...mistake, offset: offsetOf(this.document, mistake.path) }))
      .sort((left, right) => left.offset - right.offset)
      .slice(0, MAX_REPORTED_MISTAKES)
      .map((mistake) => `${this.#placeOf(mistake.offset)}: ${formatMistake(mistake)}`);
    return new InputError(report.join("\n"));
  }

  #placeOf(offset: number): string {
    return `${this.#path}:${Math.max(1, this.#lines.linePos(offset).line)}`;
  }

  #plainData(): unknown {
    try {
      // The round trip refuses an alias that contains itself.
      return JSON.parse(JSON.stringify(this.document.toJS()));
    } catch (error) {
      const [reason] = messageOf(error).split(":");
      throw new InputError(`${this.#path}: its aliases cannot be resolved: ${reason}`);
    }
  }
}

function explain(error: YAMLError, text: string): string {
  const [start] = error.pos;
  if (error.code === "DUPLICATE_KEY") {
    return `${/^[^:\n]*/.exec(text.slice(start))?.[0]}: this key is given twice`;
  }
  if (text.startsWith("${", start - 1)) {
    return "inside { } or [ ], a variable must be in double quotes";
  }
  // What follows a colon in the parser's message is a quotation from the file.
  return `not valid YAML: ${error.message.split(": ")[0]}`;
}

/** Where a key is written, or else where its nearest parent is. */
function offsetOf(document: Document, path: KeyPath): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node)
      ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step)
      : undefined;
    const item = isSeq(node) ? node.items[Number(step)] : undefined;
    const written = pair?.key ?? item;
    if (!isNode(written)) break;
    offset = written.range?.[0] ?? offset;
    node = pair?.value ?? item;
  }
  return offset;
}
