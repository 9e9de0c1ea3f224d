import { relative } from "node:path";

const SHOWN_FILES = 10;

/** A Vitest reporter that ends a run with its slowest files. */
export default class SlowestFiles {
  onTestRunEnd(modules) {
    if (modules.length < 2) return;
    const files = modules.map((module) => ({
      path: relative(process.cwd(), module.moduleId),
      seconds: module.diagnostic().duration / 1000,
    }));
    files.sort((a, b) => b.seconds - a.seconds);
    console.log("The slowest files:");
    for (const { path, seconds } of files.slice(0, SHOWN_FILES)) {
      console.log(`${seconds.toFixed(1).padStart(8)} s  ${path}`);
    }
  }
}
