// `js-yaml`, since the `yaml` package doubles the time that `kvfence keys` takes on 10,000 keys.
import {
  CORE_SCHEMA,
  constructFromEvents,
  EVENT_ID,
  type Event,
  getScalarValue,
  mergeTag,
  parseEvents,
  SCALAR_STYLE,
  YAMLException,
} from "js-yaml";

const OPTIONS = { schema: CORE_SCHEMA.withTags(mergeTag), maxTotalMergeKeys: 2_000_000 };

/** How a value is written, and where. */
export interface YamlNode {
  readonly event: Event;
  /** An empty value has no offset of its own, and takes that of the one before. */
  readonly start: number;
  /** A list's items, or a mapping's keys and values in turn. */
  readonly children: YamlNode[];
  /** What an alias stands for. */
  readonly target?: YamlNode;
}

export interface YamlProblem {
  readonly problem: string;
  readonly offset: number;
}

export interface ParsedYaml {
  /** Absent unless the text has exactly one document. */
  readonly data?: unknown;
  /** In the order of the text, so the root comes first. */
  readonly nodes: readonly YamlNode[];
}

/** Reads YAML or JSON. */
export function parseYaml(source: string): ParsedYaml | YamlProblem {
  try {
    const events = parseEvents(source, {});
    const [data, ...others] = constructFromEvents(events, { source, ...OPTIONS });
    return { data: others.length === 0 ? data : undefined, nodes: nodesOf(events, source) };
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    // What follows the plain words is a quotation from the file, which may hold a key.
    const reason = /^[a-z ,;-]*/i.exec(error.reason)?.[0].trim();
    return { problem: `not valid YAML: ${reason}`, offset: error.mark?.position ?? 0 };
  }
}

/** Nothing if it cannot be read. */
export function parseValue(source: string): unknown {
  const parsed = parseYaml(source);
  return "problem" in parsed ? undefined : parsed.data;
}

/** The key and the value of a mapping's field, or neither. */
export function fieldOf({ event, children }: YamlNode, name: string, source: string): YamlNode[] {
  const isNamed = ({ event: key }: YamlNode, index: number): boolean =>
    index % 2 === 0 && key.type === EVENT_ID.SCALAR && getScalarValue(source, key) === name;
  const index = event.type === EVENT_ID.MAPPING ? children.findIndex(isNamed) : -1;
  return index < 0 ? [] : children.slice(index, index + 2);
}

/** Where a scalar or an alias starts and ends, with its quotes. */
export function rangeOf(event: Event): [number, number] | undefined {
  if (event.type === EVENT_ID.ALIAS) return [event.anchorStart - "*".length, event.anchorEnd];
  if (event.type !== EVENT_ID.SCALAR || event.valueStart < 0) return undefined;
  const quoteLength = event.style === SCALAR_STYLE.PLAIN ? 0 : 1;
  return [event.valueStart - quoteLength, event.valueEnd + quoteLength];
}

function nodesOf(events: readonly Event[], source: string): YamlNode[] {
  const anchored = new Map<string, YamlNode>();
  const nodes: YamlNode[] = [];
  const open: YamlNode[] = [];
  for (const event of events) {
    if (event.type === EVENT_ID.POP) open.pop();
    if (event.type === EVENT_ID.POP || event.type === EVENT_ID.DOCUMENT) continue;
    const isCollection = "start" in event;
    const start = isCollection ? event.start : rangeOf(event)?.[0];
    const anchor = source.slice(event.anchorStart, event.anchorEnd);
    const target = event.type === EVENT_ID.ALIAS ? anchored.get(anchor) : undefined;
    const node = { event, start: start ?? nodes.at(-1)?.start ?? 0, children: [], target };
    if (anchor !== "") anchored.set(anchor, target ?? node);
    nodes.push(node);
    open.at(-1)?.children.push(node);
    if (isCollection) open.push(node);
  }
  return nodes;
}
