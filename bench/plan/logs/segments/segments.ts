/** A prompt and its reply, cut where another request could part from them. */
export interface Segments {
  readonly ids: readonly number[];
  readonly tokens: readonly number[];
  readonly promptSegments: number;
  readonly publicSegments: number;
  /** How many belong to a first system message that no public prompt matched. */
  readonly systemSegments: number;
  /** The same for the requests that the gateway would route to one replica. */
  readonly conversation: string;
  /** Stands for the user, in a log that names neither users nor sessions. */
  readonly standInUser: string;
}

/** A 53-bit id for the prefix that is `parent` and then the segment `own`. */
export function chained(parent: number, own: number): number {
  const low = scramble(scramble(parent | 0) + (own | 0) + 0x9e3779b9);
  const high = scramble(scramble((parent / 2 ** 32) ^ own) + ((own / 2 ** 32) | 0) + low);
  return (high >>> 11) * 2 ** 32 + (scramble(low ^ high) >>> 0);
}

/** MurmurHash3's finalizer. A library's hash of bytes is too slow to call for every segment. */
export function scramble(value: number): number {
  const first = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return second ^ (second >>> 16);
}
