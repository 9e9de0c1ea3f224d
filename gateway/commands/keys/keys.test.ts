import { chmodSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { runCli, runCliProcess } from "../../../testing/cli.ts";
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
  const add = (key) =>
    runCliProcess(["keys", "new", "--name", key, "--tenant", "acme", "--file", file.path]);
  await Promise.all(["a", "b", "c"].map(add));
  expect((await file.listed()).map((key) => key.name).sort()).toEqual(["a", "b", "c"]);
  if (name.endsWith(".json")) expect(JSON.parse(file.text())).toHaveLength(3);
});

test("revoking an entry leaves those that take its fields by a merge", async () => {
  const file = keysFile(
    "- &base { name: a, key: the-first-key-here, tenant: acme }\n- { <<: *base, name: b, key: the-second-key-here }\n",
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

const entry = (name, more = "") =>
  `{ name: ${name}, sha256: ${sha256Hex(name)}, tenant: acme${more} }`;

test.each([
  ["an unknown field", entry("bad", ", polcy: p")],
  ["a syntax error", `{ name: "bad, sha256: ${"c".repeat(64)} }`],
  ["an unset variable", `{ key: "\${UNSET_KEY}", tenant: acme, name: bad }`],
])("new and revoke work beside an entry with %s, which they name and leave", async (_, bad) => {
  const file = keysFile(`- ${entry("a")}\n- ${bad}\n- ${entry("b")}\n`);
  for (const line of ["revoke --name b", "new --name c --tenant acme"]) {
    const stderr = expect.stringContaining("keys.yaml:2: ");
    expect(await file.keys(line)).toMatchObject({ status: 0, stderr });
  }
  const states = (await file.listed()).map(({ name, state }) => `${name} ${state}`);
  expect(states).toEqual(["a active", "b disabled", "c active"]);
  expect(file.text()).toContain(bad);
});

test("revoke disables an entry that only the gateway can read, and says when it cannot tell", async () => {
  const file = keysFile(
    `- { name: a, key: "\${UNSET_KEY}", tenant: acme }\n- { key: "\${OTHER}", tenant: "\${UNSET}" }\n`,
  );
  expect((await file.keys("revoke --name a")).status).toBe(0);
  expect(file.text()).toContain("{ disabled: true, name: a,");
  const stderr = expect.stringContaining("may match too");
  expect(await file.keys("revoke --tenant acme")).toMatchObject({ status: 1, stderr });
});

test("revoke works through a config that has a mistake", async () => {
  const file = keysFile(`- ${entry("a")}\n`);
  const config = join(file.folder, "kvfence.yaml");
  writeFileSync(config, "models: { oops\nkeysFile: keys.yaml\n");
  expect((await runCli(["keys", "revoke", "--name", "a", "--config", config])).status).toBe(0);
  expect(await file.listed()).toMatchObject([{ state: "disabled" }]);
});

test.each([0, 2])("a JSON file indented by %i stays JSON", async (indent) => {
  const keys = ["a", "b"].map((name) => ({ name, sha256: sha256Hex(name), tenant: "acme" }));
  const file = keysFile(
    JSON.stringify([keys[0], { ...keys[1], disabled: false }], null, indent),
    "keys.json",
  );
  await file.keys("revoke --tenant acme");
  await file.keys("new --name c --tenant acme");
  expect(JSON.parse(file.text())).toMatchObject([
    { disabled: true },
    { disabled: true },
    { name: "c" },
  ]);
});

test("a proxy's key is listed under each tenant, and revoking one tenant says that it is left", async () => {
  const file = keysFile(COMMENTED);
  expect((await file.keys("new --proxy acme")).stderr).toContain("needs a name");
  expect((await file.keys("new --name front --proxy acme globex")).status).toBe(0);
  expect((await file.keys("list --tenant globex")).stdout).toMatch(/front +proxy for 2/);

  const ofTenant = await file.keys("revoke --tenant acme");
  expect(ofTenant).toMatchObject({ status: 1, stderr: expect.stringContaining("proxy front") });
  const proxy = { tenantHeader: "x-team", userHeader: "x-user", tenants: ["acme", "globex"] };
  expect((await file.listed()).at(-1)).toMatchObject({ proxy, state: "active" });
  expect((await file.keys("revoke --name front")).status).toBe(0);
  expect((await file.listed()).at(-1)).toMatchObject({ proxy, state: "disabled" });
});
