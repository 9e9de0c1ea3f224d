import type { Readable } from "node:stream";

export interface ReadOptions {
  readonly maxBytes: number;
  /** Makes the error for a source that holds more than `maxBytes`. */
  readonly tooLarge: () => unknown;
  /** Makes the error for a source that fails. By default it is the source's own. */
  readonly broken?: () => unknown;
  /** Sees each chunk within the bound. What it throws fails the read. */
  readonly onChunk?: (chunk: Buffer) => void;
}

export interface BoundedRead {
  readonly bytes: Promise<Buffer>;
  /** Rejects `bytes` with `reason`, unless the read has ended. */
  abort(reason: unknown): void;
}

/**
 * Gathers a stream. A failed read leaves the source flowing and does not destroy it, so that an
 * HTTP request can still be answered. Plain listeners are faster here than `for await`.
 */
export function readBounded(source: Readable, options: ReadOptions): BoundedRead {
  let abort: BoundedRead["abort"] = ignore;
  const bytes = new Promise<Buffer>((resolve, reject) => {
    const chunks: Buffer[] = [];
    let sizeBytes = 0;
    // The source and `abort` may outlive the read, and must not keep its chunks alive.
    const stop = (): Buffer[] => {
      source.off("data", add).off("end", finish).off("error", onError).on("error", ignore);
      return chunks.splice(0);
    };
    const add = (chunk: Buffer): void => {
      sizeBytes += chunk.length;
      try {
        if (sizeBytes > options.maxBytes) throw options.tooLarge();
        options.onChunk?.(chunk);
        chunks.push(chunk);
      } catch (error) {
        abort(error);
      }
    };
    const finish = (): void => {
      const all = stop();
      resolve(all.length === 1 && all[0] ? all[0] : Buffer.concat(all, sizeBytes));
    };
    const onError = (error: Error): void => abort(options.broken?.() ?? error);
    abort = (reason) => {
      stop();
      reject(reason);
    };
    source.on("data", add).on("end", finish).on("error", onError);
  });
  return { bytes, abort };
}

function ignore(): void {}
