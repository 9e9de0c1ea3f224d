/** Names from the outermost group inwards, such as tenant, user and party. */
export type Lane = readonly string[];

class Share {
  readonly children = new Map<string, Share>();
  memberCount = 0;

  constructor(public usedMs: number) {}
}

/**
 * Shares time equally among the groups at each level of their lanes, so that a caller gains
 * nothing by opening more requests or naming more end users.
 */
export class FairShare {
  readonly #root = new Share(0);

  /** A new group starts level with its least served sibling: time spent away earns no credit. */
  join(lane: Lane): void {
    let share = this.#root;
    for (const name of lane) {
      let child = share.children.get(name);
      if (child === undefined) {
        const usages = Array.from(share.children.values(), (sibling) => sibling.usedMs);
        child = new Share(usages.length === 0 ? 0 : Math.min(...usages));
        share.children.set(name, child);
      }
      child.memberCount++;
      share = child;
    }
  }

  leave(lane: Lane): void {
    let parent = this.#root;
    for (const [level, share] of this.#sharesOn(lane).entries()) {
      if (--share.memberCount === 0) parent.children.delete(lane[level] ?? "");
      parent = share;
    }
  }

  charge(lane: Lane, elapsedMs: number): void {
    for (const share of this.#sharesOn(lane)) share.usedMs += elapsedMs;
  }

  /** The candidate that is owed the most time; the earliest of equals. All must have joined. */
  pick<Member extends { readonly lane: Lane }>(candidates: Iterable<Member>): Member | undefined {
    let best: Member | undefined;
    for (const candidate of candidates) {
      if (best === undefined || this.#isOwedMore(candidate.lane, best.lane)) best = candidate;
    }
    return best;
  }

  /** Compares the two at the level where their lanes part. */
  #isOwedMore(lane: Lane, other: Lane): boolean {
    const otherShares = this.#sharesOn(other);
    for (const [level, share] of this.#sharesOn(lane).entries()) {
      const otherShare = otherShares[level];
      if (share !== otherShare) return otherShare !== undefined && share.usedMs < otherShare.usedMs;
    }
    return false;
  }

  #sharesOn(lane: Lane): Share[] {
    const shares: Share[] = [];
    let share: Share | undefined = this.#root;
    for (const name of lane) {
      share = share.children.get(name);
      if (share === undefined) break;
      shares.push(share);
    }
    return shares;
  }
}
