import { crc32 } from "node:zlib";
import { LRUCache } from "lru-cache";

const MAX_IDS = 500_000;
const MIN_REQUESTS = 10;
/** Real sessions of one request are common, but not this common. */
const MIN_THROWAWAY_SHARE = 0.9;

/** Tells ids that name sessions from those that a proxy made up for each request. */
export class SessionIds {
  readonly #seen = new LRUCache<string, true>({ maxSize: MAX_IDS, sizeCalculation: () => 1 });
  readonly #repeated = new Set<string>();
  #requestCount = 0;
  /** How many requests have an id that another has too. */
  sharingCount = 0;

  get areThrowaway(): boolean {
    const loneShare = 1 - this.sharingCount / this.#requestCount;
    const isCounted = this.#requestCount >= MIN_REQUESTS && this.#repeated.size < MAX_IDS;
    return isCounted && loneShare >= MIN_THROWAWAY_SHARE;
  }

  add(id: string): void {
    const key = keyOf(id);
    this.#requestCount++;
    if (this.#repeated.has(key)) this.sharingCount++;
    else if (!this.#seen.has(key)) this.#seen.set(key, true);
    else if (this.#repeated.size < MAX_IDS) {
      this.#repeated.add(key);
      this.sharingCount += 2;
    }
  }

  isRepeated(id: string): boolean {
    return this.#repeated.has(keyOf(id));
  }
}

/** An id may be long. */
function keyOf(id: string): string {
  return `${crc32(id)} ${id.slice(-8)}`;
}
