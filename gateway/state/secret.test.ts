import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "../../testing/scratch.ts";
import { storedSecret } from "./secret.ts";

test("the secret is made once, for its owner's eyes only", () => {
  const folder = join(scratchFolder(), "new", "state");
  expect(storedSecret(folder)).toBe(storedSecret(folder));
  expect(storedSecret(folder)).not.toBe(storedSecret(scratchFolder()));
  expect(statSync(join(folder, "secret.json")).mode & 0o077).toBe(0);
});

test("a secret file of format version 1 opens", () => {
  const secret = "0123456789abcdef0123456789abcdef";
  const folder = scratchFolder({ "secret.json": `{"version":1,"secret":"${secret}"}\n` });
  expect(storedSecret(folder)).toBe(secret);
});

test.each([
  "",
  '{"version":1,"secret":"0123456789abc',
  `{"version":2,"secret":"${"0".repeat(40)}"}`,
])("the damaged file %j is reported, not quoted and not replaced", (content) => {
  const folder = scratchFolder({ "secret.json": content });
  expect(() => storedSecret(folder)).toThrow(/^(?!.*0123456789).*secret\.json.*Restore it/);
  expect(readFileSync(join(folder, "secret.json"), "utf8")).toBe(content);
});
