// For work that must be paused, or that could crash or outgrow a process. A thread does for the rest.
import { type ChildProcess, type ForkOptions, fork } from "node:child_process";
import { type BirpcReturn, createBirpc } from "birpc";
import { packageFile } from "../support/package-files.ts";

export interface Child<Functions extends object> {
  readonly process: ChildProcess;
  /** A call has no deadline, and rejects if the child ends first. */
  readonly rpc: BirpcReturn<Functions>;
  /** Says what ended it. */
  readonly exit: Promise<string>;
  /** Kills it at once. */
  stop(): Promise<void>;
}

/** Runs a file that calls `answerParent`. Errors call it by `name`. */
export function startChild<Functions extends object>(
  name: string,
  file: `#${string}`,
  { args, ...options }: ForkOptions & { readonly args?: readonly string[] } = {},
): Child<Functions> {
  const child = fork(packageFile(file), args, {
    stdio: ["ignore", "ignore", "inherit", "ipc"],
    execArgv: [],
    serialization: "advanced",
    ...options,
  });
  const rpc = createBirpc<Functions>(
    {},
    {
      post: (message) => child.send(message, () => {}),
      on: (receive) => child.on("message", receive),
      timeout: -1,
    },
  );
  const exit = new Promise<string>((resolve) => {
    const onEnd = (cause: string): void => {
      rpc.$close(new Error(`${name} ended (${cause})`));
      resolve(cause);
    };
    child.once("exit", (status, signal) => onEnd(signal ?? `exit status ${status}`));
    child.on("error", ({ message }) => onEnd(message));
  });
  const stop = async (): Promise<void> => {
    child.kill("SIGKILL");
    await exit;
  };
  return { process: child, rpc, exit, stop };
}

/** The child's side. It lives as long as its channel, which closes however the parent ends. */
export function answerParent(functions: object): void {
  // A child has nothing to save, and process.exit() aborts while ONNX Runtime is running.
  const end = (): boolean => process.kill(process.pid, "SIGKILL");
  if (!process.connected) end();
  process.once("disconnect", end);
  // A service manager signals all of a service's processes, and the parent needs us as it drains.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => {});
  createBirpc(functions, {
    post: (message) => process.send?.(message, () => {}),
    on: (receive) => process.on("message", receive),
  });
}
