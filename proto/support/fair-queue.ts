/** Names from the outermost group inwards, such as a tenant and one of its users. */
export type QueuePath = readonly string[];

/** A group that has held nothing for this long starts afresh. */
const MEMORY_MS = 60_000;

class Group<Item> {
  /** A map keeps its order of insertion, so going to the back is deleting and setting again. */
  readonly waitingChildren = new Map<string, Group<Item>>();
  readonly children = new Map<string, Group<Item>>();
  readonly items = new Set<Item>();
  waitingCount = 0;
  runningCount = 0;
  usedMs = 0;
  /** The `usedMs` that its children have reached. One that was away gets no credit below this. */
  floorMs = 0;
  endedAtMs = 0;
}

/**
 * Shares a resource among the groups at each level of their paths, so that nobody gains by sending
 * more requests or naming more users. The turn goes to whoever holds least, and then to whoever has
 * used least time. That time is remembered between requests.
 */
export class FairQueue<Item> {
  readonly #root = new Group<Item>();
  readonly #nowMs: () => number;
  readonly #heldAt: ((path: QueuePath) => number) | undefined;
  #sweptAtMs: number;

  /** `heldAt` says what a group holds, where some take their share without calling `start` here. */
  constructor(nowMs: () => number, heldAt?: (path: QueuePath) => number) {
    this.#heldAt = heldAt;
    this.#nowMs = nowMs;
    this.#sweptAtMs = nowMs();
  }

  /** Of a whole path, of its first names, or with none, of everyone. */
  waitingIn(path: QueuePath = []): number {
    return this.#find(path)?.waitingCount ?? 0;
  }

  runningIn(path: QueuePath = []): number {
    return this.#find(path)?.runningCount ?? 0;
  }

  /** Counts the path as holding one share of the resource, until the function returned is called. */
  start(path: QueuePath): () => void {
    const startedMs = this.#nowMs();
    if (startedMs - this.#sweptAtMs > MEMORY_MS) {
      forgetOldUse(this.#root, startedMs - MEMORY_MS);
      this.#sweptAtMs = startedMs;
    }
    const groups = this.#groupsOn(path);
    for (const [level, group] of groups.entries()) {
      group.runningCount++;
      group.floorMs = Math.max(group.floorMs, leastUsedMs(group, groups[level + 1]));
    }
    return () => {
      const nowMs = this.#nowMs();
      for (const group of groups) {
        group.runningCount--;
        group.usedMs += nowMs - startedMs;
        group.endedAtMs = nowMs;
      }
    };
  }

  add(path: QueuePath, item: Item): void {
    const groups = this.#groupsOn(path);
    for (const [level, group] of groups.entries()) {
      group.waitingCount++;
      const [name, child] = [path[level], groups[level + 1]];
      if (name !== undefined && child !== undefined) group.waitingChildren.set(name, child);
      else group.items.add(item);
    }
  }

  remove(path: QueuePath, item: Item): void {
    if (!this.#find(path)?.items.delete(item)) return;
    const groups = this.#groupsOn(path);
    for (const [level, group] of groups.entries()) {
      if (--group.waitingCount === 0)
        groups[level - 1]?.waitingChildren.delete(path[level - 1] ?? "");
    }
  }

  /** Removes the oldest item of the path whose turn it is, among those `within` a group that `mayRun`. */
  take(
    mayRun: (path: QueuePath, oldest: Item) => boolean = () => true,
    within: QueuePath = [],
  ): Item | undefined {
    const search = (group: Group<Item>, path: QueuePath): Item | undefined => {
      const [oldest] = group.items;
      if (oldest !== undefined && mayRun(path, oldest)) {
        this.remove(path, oldest);
        return oldest;
      }
      for (const { name, child } of this.#inTurn(group, path)) {
        const item = search(child, [...path, name]);
        if (item === undefined) continue;
        if (group.waitingChildren.delete(name)) group.waitingChildren.set(name, child);
        return item;
      }
      return undefined;
    };
    const group = this.#find(within);
    return group && search(group, within);
  }

  /** In a full queue, the item to drop for one from `path`: the newest of a group that has more waiting. */
  displacedBy(path: QueuePath): Item | undefined {
    for (const level of path.keys()) {
      let largest = longestQueueIn(this.#find(path.slice(0, level)));
      if ((largest?.waitingCount ?? 0) <= this.waitingIn(path.slice(0, level + 1)) + 1) continue;
      while (largest?.items.size === 0) largest = longestQueueIn(largest);
      return largest && [...largest.items].at(-1);
    }
    return undefined;
  }

  #inTurn(parent: Group<Item>, path: QueuePath): { name: string; child: Group<Item> }[] {
    const children = Array.from(parent.waitingChildren, ([name, child]) => {
      const heldCount = this.#heldAt?.([...path, name]) ?? child.runningCount;
      return { name, child, heldCount };
    });
    return children.sort(
      (left, right) => left.heldCount - right.heldCount || left.child.usedMs - right.child.usedMs,
    );
  }

  #find(path: QueuePath): Group<Item> | undefined {
    let group: Group<Item> | undefined = this.#root;
    for (const name of path) group = group?.children.get(name);
    return group;
  }

  /** The root, and then a group for each name. */
  #groupsOn(path: QueuePath): Group<Item>[] {
    const groups = [this.#root];
    let parent = this.#root;
    for (const name of path) {
      const group = parent.children.get(name) ?? new Group<Item>();
      parent.children.set(name, group);
      if (isIdle(group)) group.usedMs = Math.max(group.usedMs, parent.floorMs);
      groups.push(group);
      parent = group;
    }
    return groups;
  }
}

/** Among the child that is starting and those that wait. */
function leastUsedMs<Item>(parent: Group<Item>, starting: Group<Item> | undefined): number {
  let leastMs = starting?.usedMs ?? 0;
  for (const { usedMs } of parent.waitingChildren.values()) leastMs = Math.min(leastMs, usedMs);
  return leastMs;
}

function isIdle<Item>({ waitingCount, runningCount }: Group<Item>): boolean {
  return waitingCount === 0 && runningCount === 0;
}

function longestQueueIn<Item>(parent: Group<Item> | undefined): Group<Item> | undefined {
  let longest: Group<Item> | undefined;
  for (const child of parent?.waitingChildren.values() ?? []) {
    if (child.waitingCount > (longest?.waitingCount ?? 0)) longest = child;
  }
  return longest;
}

function forgetOldUse<Item>(parent: Group<Item>, beforeMs: number): void {
  for (const [name, child] of parent.children) {
    const isForgiven = child.runningCount === 0 && child.endedAtMs < beforeMs;
    // Newcomers start at the floor, so a steady line of them would starve one who waits above it.
    if (isForgiven) child.usedMs = Math.min(child.usedMs, parent.floorMs);
    if (isForgiven && child.waitingCount === 0) parent.children.delete(name);
    else forgetOldUse(child, beforeMs);
  }
}
