import { hasImages, type InferenceRequest } from "../../core/request.ts";
import type { Audience, Prefix } from "./prefix.ts";
import { type Found, SegmentTree } from "./segment-tree.ts";
import { hasTools, segmentsOf } from "./segments.ts";

/** The marker tries them in turn, and each try may cost a rendering. */
const MAX_MATCHES = 3;

/** One audience's prefixes for one model. A request's tools are read only if a prefix here has some. */
type Shelf = Readonly<Record<"withTools" | "withoutTools", SegmentTree<Prefix>>>;

type Audiences = readonly Audience[];
type Target = Pick<InferenceRequest, "model" | "adapter">;

export type PrefixChange = Readonly<Record<"added" | "removed", readonly Prefix[]>>;

/** The prefixes that are in force on this gateway, the operator's and the applications'. */
export class PrefixBook {
  readonly #byId = new Map<string, Prefix>();
  readonly #shelves = new Map<string, Shelf>();
  /** How many prefixes each tenant's applications have. */
  readonly #counts = new Map<string, number>();
  readonly #watchers = new Set<(change: PrefixChange) => void>();

  [Symbol.iterator](): Iterator<Prefix> {
    return this.#byId.values();
  }

  /** Adding a prefix that it has, or removing one that it lacks, changes nothing. */
  apply(change: Partial<PrefixChange>): void {
    const removed = (change.removed ?? []).filter(({ id }) => this.#remove(id));
    const added = (change.added ?? []).filter((prefix) => this.#add(prefix));
    if (added.length + removed.length === 0) return;
    for (const watcher of this.#watchers) watcher({ added, removed });
  }

  /** Returns the function that stops it. */
  watch(watcher: (change: PrefixChange) => void): () => void {
    this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }

  hasApplicationsOf(tenant: string): boolean {
    return this.#counts.has(tenant);
  }

  /** Whether an application's audience has any prefix for this model. */
  holds(audience: Audience, { model, adapter }: Target): boolean {
    return this.#shelves.has(shelfKeyOf(audience, model, adapter));
  }

  /** The few longest that a request starts with, longest first. No other audience's are looked at. */
  match(request: InferenceRequest, operators: Audiences, applications: Audiences): Prefix[] {
    if (this.#byId.size === 0) return [];
    const { input, model, adapter } = request;
    const keys = [
      ...operators.map((audience) => shelfKeyOf(audience, undefined, adapter)),
      ...applications.map((audience) => shelfKeyOf(audience, model, adapter)),
    ];
    const found = keys.flatMap((key): Found<Prefix>[] => {
      const shelf = this.#shelves.get(key);
      if (shelf === undefined) return [];
      const plain = shelf.withoutTools.startsOf(segmentsOf(input, false));
      if (shelf.withTools.isEmpty || !hasTools(input)) return plain;
      return [...plain, ...shelf.withTools.startsOf(segmentsOf(input, true))];
    });
    found.sort((left, right) => right.length - left.length);
    return found.slice(0, MAX_MATCHES).flatMap(({ values }) => {
      // Some templates write the effort first, so one text may be registered for several.
      return values.find((each) => effortOf(each.input) === effortOf(input)) ?? values[0] ?? [];
    });
  }

  #add(prefix: Prefix): boolean {
    if (this.#byId.has(prefix.id)) return false;
    this.#byId.set(prefix.id, prefix);
    this.#shelve(prefix, "add");
    return true;
  }

  #remove(id: string): boolean {
    const prefix = this.#byId.get(id);
    if (prefix !== undefined) this.#shelve(prefix, "remove");
    return this.#byId.delete(id);
  }

  #shelve(prefix: Prefix, action: "add" | "remove"): void {
    const { input, audience, registrant, adapter } = prefix;
    // Its segments would stop at the image, and so match requests that do not start with it.
    if (input.kind === "chat" && hasImages(input)) return;
    const key = shelfKeyOf(audience, registrant?.model, adapter);
    const shelf = this.#shelves.get(key) ?? newShelf();
    const tree = hasTools(input) ? shelf.withTools : shelf.withoutTools;
    tree[action](segmentsOf(input, hasTools(input)), prefix);
    if (shelf.withTools.isEmpty && shelf.withoutTools.isEmpty) this.#shelves.delete(key);
    else this.#shelves.set(key, shelf);

    if (registrant === undefined) return;
    const { tenant } = registrant.spec.identity;
    const count = (this.#counts.get(tenant) ?? 0) + (action === "add" ? 1 : -1);
    if (count === 0) this.#counts.delete(tenant);
    else this.#counts.set(tenant, count);
  }
}

function effortOf(input: Prefix["input"]): string | undefined {
  return input.kind === "chat" ? input.reasoningEffort : undefined;
}

function newShelf(): Shelf {
  return { withTools: new SegmentTree(), withoutTools: new SegmentTree() };
}

function shelfKeyOf({ id }: Audience, model?: string, adapter?: string): string {
  return JSON.stringify([id, model, adapter]);
}
