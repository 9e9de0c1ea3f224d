import { readdirSync, readFileSync } from "node:fs";
import { defineConfig } from "vitest/config";

const FOLDERS = ["bench", "deploy", "examples", "gateway", "kvcache", "proto", "workers"];

const files = [
  ...readdirSync("."),
  ...FOLDERS.flatMap((folder) =>
    readdirSync(folder, { recursive: true }).map((path) => `${folder}/${path}`),
  ),
].filter((path) => path.endsWith(".test.ts"));

const filesWith = (pattern: RegExp): string[] =>
  files.filter((path) => pattern.test(readFileSync(path, "utf8")));

export default defineConfig({
  test: {
    tags: [
      { name: "outside", description: "Needs a program, a download or data from outside." },
      { name: "heavy", description: "The same, and takes too long for every commit." },
    ],
    // Tests start real servers and run real models. None of them asserts on speed.
    testTimeout: 900_000,
    hookTimeout: 900_000,
    expect: { poll: { timeout: 90_000, interval: 25 } },
    // Loading the gateway and the clients afresh for each file would take longer than most tests.
    isolate: false,
    restoreMocks: true,
    projects: [
      {
        extends: true,
        test: {
          name: "self-contained",
          include: files,
          exclude: filesWith(/@module-tag (outside|heavy)/),
        },
      },
      {
        extends: true,
        test: { name: "outside", include: filesWith(/@module-tag outside|\bOUTSIDE\b/) },
      },
      { extends: true, test: { name: "heavy", include: filesWith(/@module-tag heavy/) } },
    ],
  },
});
