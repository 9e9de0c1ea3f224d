import { Piscina } from "piscina";
import { packageFile } from "../support/package-files.ts";

type Options = ConstructorParameters<typeof Piscina>[0];

/** One thread that runs a file's exports. Aborting a call ends the thread, and another takes over. */
export function threadOf(file: `#${string}`, options?: Options): Piscina {
  return new Piscina({
    filename: packageFile(file),
    minThreads: 1,
    maxThreads: 1,
    execArgv: [],
    // A thread asleep in Atomics.wait runs no finalisers, and those free native and WebAssembly memory.
    atomics: "disabled",
    ...options,
  });
}
