import { hasImages, type InferenceRequest } from "../../core/request.ts";
import type { Audience, Prefix } from "./prefix.ts";
import { type Search, SegmentTree } from "./segment-tree.ts";
import { hasTools, segmentsOf } from "./segments.ts";

/** The marker tries them in turn, and each try may cost a rendering. */
const MAX_MATCHES = 3;

/** One audience's prefixes for one model. A request's tools are read only if a prefix here has some. */
type Shelf = Readonly<Record<"withTools" | "withoutTools", SegmentTree<Prefix>>>;

/** Lengths are in characters. */
export interface Closest {
  readonly prefix: Prefix;
  readonly commonLength: number;
  /** Of the longest prefix that the request does start with. */
  readonly matchedLength: number;
  readonly isInTools: boolean;
}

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
  match(request: InferenceRequest, audiences: readonly Audience[]): Prefix[] {
    if (this.#byId.size === 0) return [];
    const found = this.#search(request, audiences).flatMap(({ starts }) => starts);
    found.sort((left, right) => right.length - left.length);
    const effort = effortOf(request.input);
    // Some templates write the effort first, so one text may be registered for several.
    return found
      .slice(0, MAX_MATCHES)
      .flatMap(
        ({ values }) => values.find(({ input }) => effortOf(input) === effort) ?? values[0] ?? [],
      );
  }

  /** The prefix that a request agrees with for longest, if that goes beyond all that it starts with. */
  closestTo(request: InferenceRequest, audiences: readonly Audience[]): Closest | undefined {
    if (this.#byId.size === 0) return undefined;
    const searches = this.#search(request, audiences);
    const matchedLength = Math.max(0, ...searches.map(({ starts }) => starts.at(-1)?.length ?? 0));
    const [closest] = searches
      .map((search) => search.parting())
      .sort((left, right) => right.length - left.length);
    const prefix = closest?.values[0];
    if (closest === undefined || prefix === undefined || closest.length <= matchedLength)
      return undefined;
    return {
      prefix,
      commonLength: closest.length,
      matchedLength,
      isInTools: closest.head === "tools",
    };
  }

  #search(
    { input, model, adapter }: InferenceRequest,
    audiences: readonly Audience[],
  ): Search<Prefix>[] {
    return audiences.flatMap((audience) => {
      // An audience is either the operator's, whose prefixes are for every model, or an application's.
      const shelf =
        this.#shelves.get(shelfKeyOf(audience, model, adapter)) ??
        this.#shelves.get(shelfKeyOf(audience, undefined, adapter));
      if (shelf === undefined) return [];
      const plain = shelf.withoutTools.search(segmentsOf(input, false));
      if (shelf.withTools.isEmpty || !hasTools(input)) return [plain];
      return [plain, shelf.withTools.search(segmentsOf(input, true))];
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
