import { readFileSync } from "node:fs";
import { expect, test } from "vitest";

const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));

test("the lock file names no registry, so it installs from any", () => {
  expect(Object.keys(packages).filter((path) => packages[path].resolved)).toEqual([]);
});

// The newest OpenAI SDK runs only on Node 22, but under this name only its declarations are read.
// npm puts `engines` back in its entry when it is updated. Delete it again, or `npm ci` warns.
test("the SDK that is installed for its types asks for no version of Node", () => {
  expect(packages["node_modules/openai-types"]).not.toHaveProperty("engines");
});
