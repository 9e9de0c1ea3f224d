import { createRequire } from "node:module";

/**
 * The path of a file named under `imports` in package.json. Threads and child processes need
 * built JavaScript, also when their parent runs from source under the tests.
 */
export function packageFile(name: `#${string}`): string {
  return createRequire(import.meta.url).resolve(name);
}
