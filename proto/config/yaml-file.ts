import { EVENT_ID, SCALAR_STYLE } from "js-yaml";
import { InputError } from "../input/input-error.ts";
import { formatMistake, type KeyPath, MAX_REPORTED_MISTAKES, type Mistake } from "./mistake.ts";
import { expandVariables } from "./variables.ts";
import { fieldOf, type ParsedYaml, parseYaml, type YamlNode, type YamlProblem } from "./yaml.ts";

/** Aliases of aliases can make a few lines stand for gigabytes. */
const MAX_ALIAS_GROWTH = 100;
const BEFORE_CLOSING_BRACKET = /^(?= *[\]}])/gm;
const ADDED_SPACE = /^ (?= *[\]}])/gm;

/** A parsed YAML or JSON file, which reports each mistake as `file:line: key: what is wrong`. */
export class YamlFile {
  readonly #path: string;
  readonly #text: string;
  readonly #parsed: ParsedYaml;

  constructor(path: string, givenText: string) {
    this.#path = path;
    this.#text = givenText.replace(/\r\n?/g, "\n");
    let parsed = parseYaml(this.#text);
    if ("problem" in parsed && /[\]}]/.test(this.#text.charAt(parsed.offset))) {
      this.#text = withBracketsIndented(this.#text);
      parsed = parseYaml(this.#text);
    }
    if ("problem" in parsed) throw this.errorAt(parsed.offset, explain(parsed, this.#text));
    this.#parsed = parsed;
  }

  /** Its data, with each `${NAME}` replaced. */
  expanded(env: NodeJS.ProcessEnv): unknown {
    const unsetVariables: Mistake[] = [];
    const data = expandVariables(this.plainData(), env, unsetVariables);
    if (unsetVariables.length > 0) throw this.errorOf(unsetVariables);
    return data;
  }

  errorAt(offset: number, problem: string): InputError {
    return new InputError(`${this.#lineAt(offset)}: ${problem}`);
  }

  errorOf(mistakes: readonly Mistake[]): InputError {
    const report = mistakes
      .map((mistake) => ({ ...mistake, offset: this.#offsetOf(mistake.path) }))
      .sort((left, right) => left.offset - right.offset)
      .slice(0, MAX_REPORTED_MISTAKES)
      .map((mistake) => `${this.#lineAt(mistake.offset)}: ${formatMistake(mistake)}`);
    return new InputError(report.join("\n"));
  }

  #lineAt(offset: number): string {
    return `${this.#path}:${this.#text.slice(0, offset).split("\n").length}`;
  }

  plainData(): unknown {
    let charactersLeft = MAX_ALIAS_GROWTH * (this.#text.length + 1);
    const count = (key: string, value: unknown): unknown => {
      charactersLeft -= 1 + key.length + (typeof value === "string" ? value.length : 0);
      if (charactersLeft < 0) throw new RangeError();
      return value;
    };
    try {
      return JSON.parse(JSON.stringify(this.#parsed.data ?? null, count));
    } catch {
      const reason = "one contains itself, or they repeat too much";
      throw new InputError(`${this.#path}: its aliases cannot be resolved: ${reason}`);
    }
  }

  /** Where a key is written, or else where its nearest parent is. */
  #offsetOf(path: KeyPath): number {
    let [node] = this.#parsed.nodes;
    let offset = 0;
    for (const step of path) {
      if (node === undefined) break;
      const isList = node.event.type === EVENT_ID.SEQUENCE;
      const item: YamlNode | undefined = node.children[Number(step)];
      const [key, value = key] = isList ? [item] : fieldOf(node, String(step), this.#text);
      offset = key?.start ?? offset;
      node = value?.target ?? value;
    }
    return offset;
  }
}

/**
 * People write a closing bracket right below the key that opened it, which the parser refuses. This
 * indents each by a space, unless it is part of a text block. Every line keeps its number.
 */
function withBracketsIndented(text: string): string {
  const indented = text.replace(BEFORE_CLOSING_BRACKET, " ");
  const parsed = parseYaml(indented);
  let result = indented;
  for (const { event } of "problem" in parsed ? [] : parsed.nodes.toReversed()) {
    if (event.type !== EVENT_ID.SCALAR || event.style < SCALAR_STYLE.LITERAL_BLOCK) continue;
    const block = indented.slice(event.valueStart, event.valueEnd).replace(ADDED_SPACE, "");
    result = result.slice(0, event.valueStart) + block + result.slice(event.valueEnd);
  }
  return result;
}

function explain({ problem, offset }: YamlProblem, text: string): string {
  if (problem.endsWith("duplicated mapping key")) {
    return `${/^[^:\n]*/.exec(text.slice(offset))?.[0]}: this key is given twice`;
  }
  const isVariable = text.startsWith("${", offset - 1);
  return isVariable ? "inside { } or [ ], a variable must be in double quotes" : problem;
}
