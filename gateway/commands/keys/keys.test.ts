import { chmodSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { runCli } from "../../../testing/cli.ts";
import { scratchFolder } from "../../../testing/scratch.ts";

const COMMENTED = `# Ask the platform team before you edit this.
- { name: ci, sha256: ${"a".repeat(64)}, tenant: acme, user: ci } # nightly builds

# Globex
- name: ci
  sha256: ${"b".repeat(64)}
  tenant: globex
  expires: 2020-01-01
`;

function keysFile(text, name = "keys.yaml") {
  const folder = scratchFolder(text === undefined ? {} : { [name]: text });
  const path = join(folder, name);
  const keys = (line) => runCli(["keys", ...line.split(" "), "--file", path]);
  const listed = async () => JSON.parse((await keys("list --json")).stdout).keys;
  return { folder, path, keys, listed, text: () => readFileSync(path, "utf8") };
}

test("new and revoke keep the file's comments, line endings and mode, and write no key", async () => {
  const file = keysFile(COMMENTED.replaceAll("\n", "\r\n"));
  chmodSync(file.path, 0o640);
  const made = await file.keys("new --name app --tenant acme --expires 2999-01-01 --json");
  const { key } = JSON.parse(made.stdout);
  expect((await file.keys("revoke --name ci --tenant acme")).status).toBe(0);

  expect(await file.listed()).toMatchObject([
    { name: "ci", tenant: "acme", state: "disabled" },
    { name: "ci", tenant: "globex", state: "expired" },
    { name: "app", id: sha256Hex(key).slice(0, 12), state: "active" },
  ]);
  for (const comment of COMMENTED.match(/#.*/g)) expect(file.text()).toContain(`${comment}\r\n`);
  expect(file.text()).not.toContain(key);
  expect(statSync(file.path).mode & 0o777).toBe(0o640);
});

test.each([
  ["keys.yaml", undefined],
  ["keys.yaml", "# None yet.\n"],
  ["keys.json", "[]"],
])("commands that add to %s at once, from %j, lose no key", async (name, text) => {
  const file = keysFile(text, name);
  await Promise.all(["a", "b", "c"].map((key) => file.keys(`new --name ${key} --tenant acme`)));
  expect((await file.listed()).map((key) => key.name).sort()).toEqual(["a", "b", "c"]);
  if (name.endsWith(".json")) expect(JSON.parse(file.text())).toHaveLength(3);
});

test("revoking an entry leaves those that take its fields by a merge", async () => {
  const file = keysFile(
    "- &base { name: a, key: one, tenant: acme }\n- { <<: *base, name: b, key: two }\n",
  );
  await file.keys("revoke --name a");
  expect((await file.listed()).map(({ state }) => state)).toEqual(["disabled", "active"]);
});

test.each([
  ["revoke --name ci", "add --tenant"],
  ["revoke --tenant acne", "no key matches"],
  ["revoke", "give --name"],
  ["new --name ci --tenant acme", "another key of this tenant has this name"],
  ["new --expires tomorrow", "expected a date"],
])("`keys %s` is bad input, and changes nothing", async (line, message) => {
  const file = keysFile(COMMENTED);
  expect(await file.keys(line)).toMatchObject({
    status: 2,
    stdout: "",
    stderr: expect.stringContaining(message),
  });
  expect(file.text()).toBe(COMMENTED);
  expect(readdirSync(file.folder)).toEqual(["keys.yaml"]);
});
