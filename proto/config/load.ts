import { dirname } from "node:path";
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
import { readTextFile } from "../input/text-file.ts";
import { type Config, checkConfig } from "./config.ts";
import { formatPath, type KeyPath, type Mistake } from "./mistake.ts";
import { expandVariables } from "./variables.ts";

const MAX_REPORTED_MISTAKES = 20;

/** Reads a YAML or JSON config. Each mistake is reported as `file:line: key: what is wrong`. */
export function loadConfig(file: string, env: NodeJS.ProcessEnv = process.env): Config {
  const text = readTextFile(file).replace(/\r\n?/g, "\n");
  const lines = new LineCounter();
  // Pretty errors would quote the line, and the line may hold a key.
  const document = parseDocument(text, { lineCounter: lines, prettyErrors: false, merge: true });
  const at = (offset: number): string => `${file}:${Math.max(1, lines.linePos(offset).line)}`;

  const [syntaxError] = [...document.errors, ...document.warnings];
  if (syntaxError) throw new InputError(`${at(syntaxError.pos[0])}: ${explain(syntaxError, text)}`);
  if (!isMap(document.contents)) {
    throw new InputError(`${at(0)}: expected a config with the keys "models" and "keys"`);
  }

  const unsetVariables: Mistake[] = [];
  const input = expandVariables(plainData(document, file), env, unsetVariables);
  const checked =
    unsetVariables.length > 0 ? { mistakes: unsetVariables } : checkConfig(input, dirname(file));
  if ("config" in checked) return checked.config;

  const report = checked.mistakes
    .map((mistake) => ({ ...mistake, offset: offsetOf(document, mistake.path) }))
    .sort((left, right) => left.offset - right.offset)
    .slice(0, MAX_REPORTED_MISTAKES)
    .map(({ offset, path, message }) => `${at(offset)}: ${formatPath(path)}: ${message}`);
  throw new InputError(report.join("\n"));
}

function plainData(document: Document, file: string): unknown {
  try {
    // The round trip refuses an alias that contains itself.
    return JSON.parse(JSON.stringify(document.toJS()));
  } catch (error) {
    throw new InputError(
      `${file}: its aliases cannot be resolved: ${messageOf(error).split(":")[0]}`,
    );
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
