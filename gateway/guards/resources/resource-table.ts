import type { ResourceLookup, Returns } from "../../../proto/config/resources.ts";
import { isPattern, matchesPattern } from "../../../proto/support/name-pattern.ts";
import { covers, join, type Label, UNTRACED_LABEL } from "../labels/label.ts";
import type { Resource } from "./resource-name.ts";

const ANY_DEPTH = "**";

interface Entry {
  readonly pattern: readonly string[];
  /** As a file system that ignores case and Unicode forms would have it. */
  readonly folded: readonly string[];
  readonly label: Label;
  /** It says what holds below a folder too, or names the very folder. */
  readonly speaksForFolders: boolean;
}

/** How a pattern stands to a path. */
interface Fit {
  readonly matches: boolean;
  readonly matchesAncestor: boolean;
  readonly mayMatchBelow: boolean;
}

const tables = new WeakMap<ResourceLookup, ResourceTable>();

/** Every label that a `returns` lists. */
export function labelsIn(returns: Returns | undefined): Label[] {
  if (returns === undefined) return [];
  return "table" in returns ? Object.values(returns.table) : [returns];
}

/** The labels of one tool's results, by the resource that its call names. */
export class ResourceTable {
  readonly #entries: readonly Entry[];
  readonly #isAbsolute: boolean;
  readonly #mayBeFolder: boolean;
  /** A resource that the table does not place may be any in it, or one that nobody has described. */
  readonly #tightest: Label;

  static of(lookup: ResourceLookup): ResourceTable {
    const table = tables.get(lookup) ?? new ResourceTable(lookup);
    tables.set(lookup, table);
    return table;
  }

  private constructor({ as, table }: ResourceLookup) {
    const isPath = as === "path" || as === "file";
    this.#entries = Object.entries(table).map(([key, label]) => {
      const pattern = isPath ? key.replace(/^\//, "").split("/") : [key];
      const speaksForFolders = !isPattern(key) || pattern.at(-1) === ANY_DEPTH;
      return { pattern, folded: pattern.map(fold), label, speaksForFolders };
    });
    this.#isAbsolute = isPath && Object.keys(table).some((key) => key.startsWith("/"));
    this.#mayBeFolder = as === "path";
    this.#tightest = join(UNTRACED_LABEL, ...Object.values(table));
  }

  labelOf(resource: Resource | undefined): Label {
    if (resource?.isAbsolute !== this.#isAbsolute) return this.#tightest;
    const folded = resource.segments.map((segment) => segment.toLowerCase());
    const bearing = this.#entries.filter((entry) => {
      const { matches, matchesAncestor, mayMatchBelow } = fitOf(entry.folded, folded);
      return matches || matchesAncestor || (mayMatchBelow && this.#mayBeFolder);
    });
    const matching = bearing.filter(({ pattern }) => fitOf(pattern, resource.segments).matches);
    const overriding = matching.filter((entry) => entry.speaksForFolders || !this.#mayBeFolder);
    const standing = bearing.filter((wide) => !overriding.some((each) => isWithin(each, wide)));

    const labels = standing.filter((entry) => matching.includes(entry)).map(({ label }) => label);
    const [first] = labels;
    if (first === undefined) return this.#tightest;
    if (standing.length === 1) return first;
    const label = join(...labels);
    return standing.every((entry) => covers(label, entry.label)) ? label : this.#tightest;
  }
}

/** Whether `wide` takes in all that `narrow` matches, and more. */
function isWithin(narrow: Entry, wide: Entry): boolean {
  const takesIn = (outer: Entry, inner: Entry): boolean => {
    const { matches, matchesAncestor } = fitOf(outer.pattern, inner.pattern);
    return matches || matchesAncestor;
  };
  return narrow !== wide && takesIn(wide, narrow) && !takesIn(narrow, wide);
}

/** It follows every way of matching at once, so no pattern takes more than one pass. */
function fitOf(pattern: readonly string[], segments: readonly string[]): Fit {
  let positions = new Set<number>();
  const reach = (position: number): void => {
    positions.add(position);
    if (pattern[position] === ANY_DEPTH) reach(position + 1);
  };
  reach(0);
  let matchesAncestor = false;
  for (const segment of segments) {
    if (positions.size === 0) break;
    const before = positions;
    positions = new Set();
    for (const position of before) {
      const part = pattern[position];
      if (part === undefined) matchesAncestor = true;
      else if (part === ANY_DEPTH) reach(position);
      else if (segment !== ANY_DEPTH && matchesPattern(part, segment)) reach(position + 1);
    }
  }
  const matches = positions.has(pattern.length);
  return { matches, matchesAncestor, mayMatchBelow: positions.size > (matches ? 1 : 0) };
}

function fold(segment: string): string {
  return segment.normalize("NFKC").toUpperCase().toLowerCase();
}
