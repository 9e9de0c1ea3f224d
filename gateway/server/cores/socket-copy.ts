import { fork } from "node:child_process";
import type { Server } from "node:net";
import { packageFile } from "../../../proto/support/package-files.ts";

/**
 * Another descriptor for a listening socket. Threads that shared one would each close it, and so
 * perhaps a file that had since been given its number. Node makes a copy only between processes.
 */
export function copyOfSocket(descriptor: number): Promise<Server> {
  return new Promise((resolve, reject) => {
    fork(packageFile("#socket-copier"), {
      stdio: ["ignore", "ignore", "ignore", descriptor, "ipc"],
      execArgv: [],
      env: {},
    })
      .once("message", (_message, copy) => resolve(copy as Server))
      .once("error", reject)
      .once("disconnect", () => reject(new Error("the listening socket could not be shared")));
  });
}
