import { closeSync, constants, lstatSync, openSync, readSync } from "node:fs";
import type { Readable } from "node:stream";
import { systemCodeOf } from "./input-error.ts";

const CHUNK_BYTES = 64 * 1024;
const PIPE_WRITER_TIMEOUT_MS = 5000;
const PIPE_POLL_MS = 5;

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

/** Reads a file, a pipe or a device. Bytes are counted as they come, as only a file has a size. */
export function readBoundedSync(path: string, maxBytes: number): Buffer {
  // Opened in the usual way, a named pipe would block for ever if nothing writes to it.
  const isNamedPipe = lstatSync(path).isFIFO();
  const file = openSync(path, constants.O_RDONLY | (isNamedPipe ? constants.O_NONBLOCK : 0));
  const writerDueAtMs = performance.now() + PIPE_WRITER_TIMEOUT_MS;
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  const chunks: Buffer[] = [];
  let sizeBytes = 0;
  try {
    for (;;) {
      const count = readWhenReady(file, buffer);
      sizeBytes += count;
      if (sizeBytes > maxBytes) throw new Error(`larger than ${maxBytes} bytes`);
      if (count > 0) chunks.push(Buffer.from(buffer.subarray(0, count)));
      else if (sizeBytes > 0 || !isNamedPipe) return Buffer.concat(chunks);
      else if (performance.now() < writerDueAtMs) pause();
      else throw new Error("nothing writes to this pipe");
    }
  } finally {
    closeSync(file);
  }
}

/** Waits for as long as a pipe's writer keeps it open. */
function readWhenReady(file: number, buffer: Buffer): number {
  for (;;) {
    try {
      return readSync(file, buffer);
    } catch (error) {
      if (systemCodeOf(error) !== "EAGAIN") throw error;
      pause();
    }
  }
}

function pause(): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, PIPE_POLL_MS);
}
