import { COLLECTION_STYLE, EVENT_ID } from "js-yaml";
import { fieldOf, parseYaml, rangeOf, type YamlNode, type YamlProblem } from "./yaml.ts";

/** One entry of a list, with where it is written. */
export interface ParsedItem {
  readonly data: unknown;
  readonly start: number;
  /** Absent unless it is a mapping. */
  readonly style?: "block" | "flow";
  /** Where the value of its `disabled` starts and ends, counted from `start`. */
  readonly disabledAt?: readonly [number, number];
}

export const NOT_A_LIST = "expected a list of keys, with no `keys:` above it; write [] for none";

export function parseList(source: string): { readonly items: ParsedItem[] } | YamlProblem {
  let parsed = parseYaml(source);
  if ("problem" in parsed && source[parsed.offset] === "}") {
    const joined = parseYaml(withBracesJoined(source));
    if (!("problem" in joined)) parsed = joined;
  }
  if ("problem" in parsed) return parsed;
  const { data, nodes } = parsed;
  if (!Array.isArray(data) || !nodes[0]) return { problem: NOT_A_LIST, offset: 0 };
  return { items: nodes[0].children.map((node, index) => itemOf(data[index], node, source)) };
}

/**
 * People write a closing brace right below its entry's dash, which the parser refuses. This moves
 * each to the line above. Every offset stays the same, since edits are made by them.
 */
function withBracesJoined(source: string): string {
  return source.replace(/(?:\r\n?|\n)(?= *\})/g, (lineEnd) => " ".repeat(lineEnd.length));
}

function itemOf(data: unknown, node: YamlNode, source: string): ParsedItem {
  const { event, start } = node;
  if (event.type !== EVENT_ID.MAPPING) return { data, start };
  const style = event.style === COLLECTION_STYLE.FLOW ? "flow" : "block";
  const [, disabled] = fieldOf(node, "disabled", source);
  const range = disabled && rangeOf(disabled.event);
  return { data, start, style, disabledAt: range && [range[0] - start, range[1] - start] };
}
