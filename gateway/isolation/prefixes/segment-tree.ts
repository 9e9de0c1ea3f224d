import { commonLength } from "../../../kvcache/prefix-cache.ts";
import type { Segment } from "./segments.ts";

/** The next character of a segment's text, by its code, or the head of the next segment. */
type Branch = number | string;

interface Node<Value> {
  label: string;
  children: Map<Branch, Node<Value>>;
  values: Value[];
}

export interface Found<Value> {
  /** All that have one key. */
  readonly values: readonly Value[];
  /** How many characters it has in common with the query. */
  readonly length: number;
}

export interface Parting<Value> extends Found<Value> {
  /** Of the last segment that they agree in. */
  readonly head: string;
}

export interface Search<Value> {
  /** The keys that the query starts with, shortest first. */
  readonly starts: readonly Found<Value>[];
  /** A key that agrees with the query for as long as any does. */
  parting(): Parting<Value>;
}

/** A radix tree. Adding, removing and finding take time in the length of one key, however many it has. */
export class SegmentTree<Value> {
  readonly #root = nodeOf<Value>("");

  get isEmpty(): boolean {
    return this.#root.children.size === 0;
  }

  add(key: Iterable<Segment>, value: Value): void {
    this.#pathTo(key).at(-1)?.node.values.push(value);
  }

  remove(key: Iterable<Segment>, value: Value): void {
    for (const { parent, branch, node } of this.#pathTo(key).reverse()) {
      node.values = node.values.filter((each) => each !== value);
      if (node.values.length > 0) continue;
      if (node.children.size === 0) parent.children.delete(branch);
      else absorbOnlyChild(node);
    }
  }

  /** Follows a query for as long as it agrees with any key. A key's last text may go on in the query. */
  search(query: Iterable<Segment>): Search<Value> {
    const starts: Found<Value>[] = [];
    let node = this.#root;
    let length = 0;
    let head = "";
    for (const segment of query) {
      let rest = segment.text;
      let next = node.children.get(segment.head);
      if (next !== undefined) head = segment.head;
      else break;
      while (next !== undefined) {
        node = next;
        if (!opens(node.label, rest)) {
          const parting = () => partingAt(node, length + commonLength(node.label, rest), head);
          return { starts, parting };
        }
        rest = rest.slice(node.label.length);
        length += node.label.length;
        if (node.values.length > 0) starts.push({ values: node.values, length });
        next = node.children.get(rest.charCodeAt(0));
      }
      if (rest !== "" || node.children.size === 0) break;
    }
    return { starts, parting: () => partingAt(node, length, head) };
  }

  /** Makes whichever nodes the key lacks. */
  #pathTo(key: Iterable<Segment>): { parent: Node<Value>; branch: Branch; node: Node<Value> }[] {
    const path = [];
    let parent = this.#root;
    for (const { head, text } of key) {
      let branch: Branch = head;
      let rest = text;
      do {
        const node = childOn(parent, branch, rest);
        path.push({ parent, branch, node });
        parent = node;
        rest = rest.slice(node.label.length);
        branch = rest.charCodeAt(0);
      } while (rest !== "");
    }
    return path;
  }
}

function nodeOf<Value>(label: string): Node<Value> {
  return { label, children: new Map(), values: [] };
}

/** Several times as fast as `startsWith` on long texts. */
function opens(label: string, text: string): boolean {
  return text.slice(0, label.length) === label;
}

function partingAt<Value>(node: Node<Value>, length: number, head: string): Parting<Value> {
  let below: Node<Value> | undefined = node;
  while (below?.values.length === 0) [below] = below.children.values();
  return { values: below?.values ?? [], length, head };
}

/** The child on a branch, made or split so that `text` starts with its label. */
function childOn<Value>(parent: Node<Value>, branch: Branch, text: string): Node<Value> {
  const child = parent.children.get(branch) ?? nodeOf<Value>(text);
  parent.children.set(branch, child);
  if (opens(child.label, text)) return child;
  const common = commonLength(child.label, text);
  // A slice would keep the whole of a removed key's text in memory.
  const upper = nodeOf<Value>(structuredClone(child.label.slice(0, common)));
  child.label = child.label.slice(common);
  upper.children.set(child.label.charCodeAt(0), child);
  parent.children.set(branch, upper);
  return upper;
}

function absorbOnlyChild<Value>(node: Node<Value>): void {
  const [only] = node.children;
  if (only === undefined || node.children.size > 1 || typeof only[0] === "string") return;
  Object.assign(node, only[1], { label: node.label + only[1].label });
}
