/** One tensor that a layer keeps. */
export interface Cache {
  /** For the derivation, such as `4 KV heads of 256`. */
  readonly shape: string;
  /**
   * `token`: `bytes` for each token. `window`: the same, but a running request needs only its
   * latest tokens. `request`: `bytes` in all, whatever the length.
   */
  readonly per: "token" | "window" | "request";
  readonly bytes: number;
  /** How many parts tensor parallelism can cut it into. More GPUs than that hold copies. */
  readonly partCount: number;
}

export function bytesOnGpus({ bytes, partCount }: Cache, gpuCount: number): number {
  const partsOnEach = Math.ceil(partCount / gpuCount);
  return (bytes * partsOnEach * gpuCount) / partCount;
}
