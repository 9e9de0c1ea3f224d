/** Names from the outermost group inwards, such as a tenant and one of its users. */
export type Lane = readonly string[];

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
 * Shares a resource among the groups at each level of their lanes, so that nobody gains by sending
 * more requests or naming more users. The turn goes to whoever holds least, and then to whoever has
 * used least time. That time is remembered between requests.
 */
export class FairQueue<Item> {
  readonly #root = new Group<Item>();
  readonly #nowMs: () => number;
  #sweptAtMs: number;

  constructor(nowMs: () => number) {
    this.#nowMs = nowMs;
    this.#sweptAtMs = nowMs();
  }

  /** Of a whole lane, of its first names, or with none, of everyone. */
  waitingIn(lane: Lane = []): number {
    return this.#find(lane)?.waitingCount ?? 0;
  }

  runningIn(lane: Lane = []): number {
    return this.#find(lane)?.runningCount ?? 0;
  }

  /** Counts the lane as holding one share of the resource, until the function returned is called. */
  start(lane: Lane): () => void {
    const startedMs = this.#nowMs();
    if (startedMs - this.#sweptAtMs > MEMORY_MS) {
      forgetOldUse(this.#root, startedMs - MEMORY_MS);
      this.#sweptAtMs = startedMs;
    }
    const groups = this.#groupsOn(lane);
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

  add(lane: Lane, item: Item): void {
    const groups = this.#groupsOn(lane);
    for (const [level, group] of groups.entries()) {
      group.waitingCount++;
      const [name, child] = [lane[level], groups[level + 1]];
      if (name !== undefined && child !== undefined) group.waitingChildren.set(name, child);
      else group.items.add(item);
    }
  }

  remove(lane: Lane, item: Item): void {
    if (!this.#find(lane)?.items.delete(item)) return;
    const groups = this.#groupsOn(lane);
    for (const [level, group] of groups.entries()) {
      if (--group.waitingCount === 0)
        groups[level - 1]?.waitingChildren.delete(lane[level - 1] ?? "");
    }
  }

  /** Removes the oldest item of the lane whose turn it is, among those `within` a group that `mayRun`. */
  take(
    mayRun: (lane: Lane, oldest: Item) => boolean = () => true,
    within: Lane = [],
  ): Item | undefined {
    const search = (group: Group<Item>, lane: Lane): Item | undefined => {
      const [oldest] = group.items;
      if (oldest !== undefined && mayRun(lane, oldest)) {
        this.remove(lane, oldest);
        return oldest;
      }
      for (const [name, child] of [...group.waitingChildren].sort(byTurn)) {
        const item = search(child, [...lane, name]);
        if (item === undefined) continue;
        if (group.waitingChildren.delete(name)) group.waitingChildren.set(name, child);
        return item;
      }
      return undefined;
    };
    const group = this.#find(within);
    return group && search(group, within);
  }

  /** In a full queue, the item to drop for one from `lane`: the newest of a group that has more waiting. */
  displacedBy(lane: Lane): Item | undefined {
    for (const level of lane.keys()) {
      let largest = longestQueueIn(this.#find(lane.slice(0, level)));
      if ((largest?.waitingCount ?? 0) <= this.waitingIn(lane.slice(0, level + 1)) + 1) continue;
      while (largest?.items.size === 0) largest = longestQueueIn(largest);
      return largest && [...largest.items].at(-1);
    }
    return undefined;
  }

  #find(lane: Lane): Group<Item> | undefined {
    let group: Group<Item> | undefined = this.#root;
    for (const name of lane) group = group?.children.get(name);
    return group;
  }

  /** The root, and then a group for each name. */
  #groupsOn(lane: Lane): Group<Item>[] {
    const groups = [this.#root];
    let parent = this.#root;
    for (const name of lane) {
      const group = parent.children.get(name) ?? new Group<Item>();
      parent.children.set(name, group);
      if (isIdle(group)) group.usedMs = Math.max(group.usedMs, parent.floorMs);
      groups.push(group);
      parent = group;
    }
    return groups;
  }
}

function byTurn<Item>([, left]: [string, Group<Item>], [, right]: [string, Group<Item>]): number {
  return left.runningCount - right.runningCount || left.usedMs - right.usedMs;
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
