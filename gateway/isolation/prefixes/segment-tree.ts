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

  /** The values whose keys the query starts with, shortest first. A key's last text may go on. */
  startsOf(query: Iterable<Segment>): Found<Value>[] {
    const found: Found<Value>[] = [];
    let node = this.#root;
    let length = 0;
    for (const { head, text } of query) {
      let offset = 0;
      let next = node.children.get(head);
      if (next === undefined) break;
      // Comparing a slice is a `memcmp`, where `startsWith` goes a character at a time.
      while (next !== undefined && text.slice(offset, offset + next.label.length) === next.label) {
        node = next;
        offset += node.label.length;
        if (node.values.length > 0) found.push({ values: node.values, length: length + offset });
        next = node.children.get(text.charCodeAt(offset));
      }
      if (next !== undefined || offset < text.length || node.children.size === 0) break;
      length += offset;
    }
    return found;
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

/** The child on a branch, made or split so that `text` starts with its label. */
function childOn<Value>(parent: Node<Value>, branch: Branch, text: string): Node<Value> {
  const child = parent.children.get(branch) ?? nodeOf<Value>(text);
  parent.children.set(branch, child);
  if (text.slice(0, child.label.length) === child.label) return child;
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
