/** One level of a party's budget: its tenant, its user or its end user. */
export interface AccountCap {
  readonly id: string;
  readonly capBlocks: number;
}

export interface Reserve {
  /** Account ids, outermost first. */
  readonly path: readonly string[];
  readonly blocks: number;
}

class Account {
  readonly children = new Map<string, Account>();
  /** Its own blocks, plus what each child is charged. */
  demandBlocks = 0;
  reserveBlocks = 0;

  constructor(
    readonly id: string,
    readonly parent: Account | undefined,
  ) {}

  /** A reserve counts against the parent whether it is used or not. */
  get chargedBlocks(): number {
    return Math.max(this.demandBlocks, this.reserveBlocks);
  }
}

/** Counts blocks against nested caps and reserves. An account with neither is forgotten. */
export class Ledger {
  readonly #root = new Account("", undefined);
  readonly #capacityBlocks: number;
  #reserves: readonly Reserve[] = [];
  /** The accounts as they would be with no blocks. */
  #reservesAlone = new Account("", undefined);
  #accountCount = 0;

  constructor(capacityBlocks: number) {
    this.#capacityBlocks = capacityBlocks;
  }

  get accountCount(): number {
    return this.#accountCount;
  }

  get reservedBlocks(): number {
    return this.#reservesAlone.demandBlocks;
  }

  /** Whether blocks from before a reserve was made still take up some of its room. */
  get isOverdrawn(): boolean {
    return this.#root.demandBlocks > this.#capacityBlocks;
  }

  /** Whether this account holds a block that no reserve on its path covers. */
  hasSurplus(path: readonly string[]): boolean {
    let account: Account | undefined = this.#root;
    for (const id of path) {
      account = account.children.get(id);
      if (account === undefined || account.demandBlocks <= account.reserveBlocks) return false;
    }
    return true;
  }

  /** How many more blocks fit in a reserve on the path, or else under every cap on it. */
  roomBlocks(caps: readonly AccountCap[]): number {
    return roomBelow(this.#root, this.#capacityBlocks, caps);
  }

  /**
   * Whether others' blocks limit this account's room, to under half of what nobody has reserved.
   * Of others it reads only that room, which a caller can already measure by filling it.
   */
  isCrowded(caps: readonly AccountCap[], ownBlocks: number, publicBlocks: number): boolean {
    const privateBlocks = this.#capacityBlocks - publicBlocks;
    const roomAlone = roomBelow(this.#reservesAlone, privateBlocks, caps) - ownBlocks;
    const ampleRoom = (privateBlocks - this.reservedBlocks) / 2;
    return roomBelow(this.#root, this.#capacityBlocks, caps) < Math.min(roomAlone, ampleRoom);
  }

  /** Adds `blocks` to an account, or takes them off if negative. */
  charge(path: readonly string[], blocks: number): void {
    this.#change(this.#open(path), (account) => {
      account.demandBlocks += blocks;
    });
  }

  /** Replaces all reserves. Throws, and changes nothing, if they exceed the capacity. */
  setReserves(reserves: readonly Reserve[]): void {
    const alone = new Ledger(this.#capacityBlocks);
    for (const { path, blocks } of reserves) alone.#reserve(path, blocks);
    if (alone.#root.demandBlocks > this.#capacityBlocks) {
      throw new RangeError("the reserves add up to more than the cache holds");
    }
    for (const { path } of this.#reserves) this.#reserve(path, 0);
    for (const { path, blocks } of reserves) this.#reserve(path, blocks);
    this.#reserves = reserves;
    this.#reservesAlone = alone.#root;
  }

  #reserve(path: readonly string[], blocks: number): void {
    this.#change(this.#open(path), (account) => {
      account.reserveBlocks = blocks;
    });
  }

  #open(path: readonly string[]): Account {
    let account = this.#root;
    for (const id of path) {
      let child = account.children.get(id);
      if (child === undefined) {
        child = new Account(id, account);
        account.children.set(id, child);
        this.#accountCount++;
      }
      account = child;
    }
    return account;
  }

  /** Applies `edit`, and passes the change in the account's charge up to the root. */
  #change(account: Account, edit: (account: Account) => void): void {
    const chargedBefore = account.chargedBlocks;
    edit(account);
    if (account.parent === undefined) return;
    if (account.chargedBlocks === 0) {
      account.parent.children.delete(account.id);
      this.#accountCount--;
    }
    this.#change(account.parent, (parent) => {
      parent.demandBlocks += account.chargedBlocks - chargedBefore;
    });
  }
}

function roomBelow(root: Account, capacityBlocks: number, caps: readonly AccountCap[]): number {
  let room = Math.max(0, capacityBlocks - root.demandBlocks);
  let account: Account | undefined = root;
  for (const { id, capBlocks } of caps) {
    account = account?.children.get(id);
    const chargedBlocks = account?.chargedBlocks ?? 0;
    const unusedReserve = chargedBlocks - (account?.demandBlocks ?? 0);
    room = unusedReserve + Math.max(0, Math.min(room, capBlocks - chargedBlocks));
  }
  return room;
}
