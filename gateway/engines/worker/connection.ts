import { type WorkerAddress, WorkerClient } from "./client.ts";

/** The way to one worker, which may be a process of our own that comes and goes. */
export interface WorkerConnection {
  /** Absent while there is no process to talk to. */
  readonly client: WorkerClient | undefined;
  /** `onChange` is called whenever `client` changes afterwards. */
  open(onChange: () => void): Promise<void>;
  /** The worker has not answered for a long time. */
  reportHung(): void;
  close(): Promise<void>;
}

/** A stand-alone worker. gRPC reconnects by itself, and its own supervisor restarts it. */
export function remoteConnection(address: WorkerAddress): WorkerConnection {
  const client = new WorkerClient(address);
  return {
    client,
    open: async () => {},
    reportHung: () => {},
    close: async () => client.close(),
  };
}
