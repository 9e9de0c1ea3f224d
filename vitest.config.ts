import { readdirSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const FOLDERS = ["bench", "deploy", "examples", "gateway", "kvcache", "proto", "workers"];

const files = [
  ...readdirSync("."),
  ...FOLDERS.flatMap((folder) =>
    readdirSync(folder, { recursive: true }).map((path) => `${folder}/${path}`),
  ),
].filter((path) => path.endsWith(".test.ts"));

const filesWith = (pattern: RegExp): string[] =>
  files.filter((path) => pattern.test(readFileSync(path, "utf8")));

// Vitest imports a file to learn its tags, so each suite is given only the files that have its tests.
const suite = (name: string, include: string[], exclude: string[] = []) => ({
  extends: true as const,
  test: { name, include, exclude },
});

/** The benchmarks' files are short, and so would start last, but they take the longest to run. */
class BenchFirst extends BaseSequencer {
  override async sort(specifications: TestSpecification[]): Promise<TestSpecification[]> {
    const isBench = ({ moduleId }: TestSpecification): number =>
      Number(resolve(moduleId).startsWith(resolve("bench")));
    return (await super.sort(specifications)).toSorted((a, b) => isBench(b) - isBench(a));
  }
}

export default defineConfig({
  test: {
    tags: [
      { name: "slow", description: "Takes seconds or more, as a live audit or a benchmark does." },
      { name: "outside", description: "Needs a program, a download or data from outside." },
      { name: "heavy", description: "The same, and takes too long for every commit." },
    ],
    projects: [
      suite("self-contained", files, filesWith(/@module-tag (slow|outside|heavy)/)),
      suite("slow", filesWith(/@module-tag slow|\bSLOW\b/)),
      suite("outside", filesWith(/@module-tag outside|\bOUTSIDE\b/)),
      suite("heavy", filesWith(/@module-tag heavy|\bHEAVY\b/)),
    ],
    sequence: { sequencer: BenchFirst },
    // From Node 22, the processes and threads that tests start keep their compiled code here.
    env: { NODE_COMPILE_CACHE: resolve("node_modules/.cache/compiled") },
    reporters: ["default", "./testing/slowest-files.ts"],
    // Tests start real servers and run real models. None of them asserts on speed.
    testTimeout: 900_000,
    hookTimeout: 900_000,
    expect: { poll: { timeout: 90_000, interval: 25 } },
    // Loading the gateway and the clients afresh for each file would take longer than most tests.
    isolate: false,
    restoreMocks: true,
  },
});
