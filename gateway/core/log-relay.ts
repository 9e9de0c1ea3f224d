const FLUSH_INTERVAL_MS = 50;
const BATCH_LENGTH = 32_000;

export interface LogBatch {
  /** Absent for standard error. */
  readonly file: string | undefined;
  readonly lines: string;
}

/** Gathers a thread's log lines for the main thread. Two writers to one pipe could split each other's lines. */
export class LogRelay {
  readonly #send: (batch: LogBatch) => void;
  readonly #waiting = new Map<string | undefined, string>();

  constructor(send: (batch: LogBatch) => void) {
    this.#send = send;
    setInterval(() => this.flush(), FLUSH_INTERVAL_MS).unref();
  }

  writerTo(file: string | undefined): (line: string) => void {
    return (line) => {
      const lines = (this.#waiting.get(file) ?? "") + line;
      this.#waiting.set(file, lines);
      if (lines.length >= BATCH_LENGTH) this.flush();
    };
  }

  flush(): void {
    for (const [file, lines] of this.#waiting) this.#send({ file, lines });
    this.#waiting.clear();
  }
}
