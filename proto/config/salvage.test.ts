import { join } from "node:path";
import { expect, test } from "vitest";
import { user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { keyHashOf } from "./keys.ts";
import { revokedIn, salvageKeys } from "./salvage.ts";

test.for([0, 2])("a JSON config, indented by %i, revokes in spite of a syntax error", (indent) => {
  const [a, b] = [user("a", { name: "]" }), user("b")];
  const config = { oops: 1, keys: [a, { ...b, disabled: true }], keysFile: "keys.json" };
  const text = JSON.stringify(config, null, indent).replace('"oops":', '"oops" ');
  const folder = scratchFolder({ "kvfence.json": text });
  const salvage = salvageKeys(join(folder, "kvfence.json"), {});
  expect(revokedIn(salvage, [a, b])).toEqual([keyHashOf(b)]);
  expect(salvage.keysFile).toBe(join(folder, "keys.json"));
});

function revokedBy(text, inForce) {
  const salvage = salvageKeys(join(scratchFolder({ "c.yaml": text }), "c.yaml"), {});
  const revoked = revokedIn(salvage, inForce);
  return inForce.filter((entry) => revoked.includes(keyHashOf(entry))).map((entry) => entry.user);
}

test("a config revokes the key above a disabled that has a dash of its own", () => {
  const [a, b] = [user("a"), user("b")];
  const text = `keys:\n- ${JSON.stringify(a)}\n- disabled: true\n- ${JSON.stringify(b)}\n`;
  expect(revokedBy(text, [a, b])).toEqual(["a"]);
});

test("with a syntax error, a key that uses an anchor from another setting is revoked only if it says so", () => {
  const [a, b, c, d, e] = [..."abcde"].map((name) => user(name));
  const text = `usage:
  budgets:
    - { tenant: &tenant acme, tokens: 5 }
limits: { oops
base: &base
  tenant: *tenant
off: &off { tenant: acme, disabled: true }
keys:
  - { key: ${a.key}, tenant: *tenant }
  - <<: *base
    key: ${b.key}
  - { key: ${c.key}, tenant: *tenant, disabled: true }
  - { <<: *off, key: ${d.key} }
`;
  expect(revokedBy(text, [a, b, c, d, e])).toEqual(["c", "d", "e"]);
});

test("a config with a stray document marker revokes what it says, and nothing else", () => {
  const [a, b, deleted] = [user("a"), user("b"), user("deleted")];
  const keys = [{ ...b, disabled: true }, a];
  const list = `keys:\n${keys.map((entry) => `  - ${JSON.stringify(entry)}\n`).join("")}`;
  for (const text of [
    `${list}---\n`,
    `${list}...\nlogLevel: info\n`,
    `keysFile: keys.yaml\n---\n${list}`,
    `%YAML 1.2\n---\n${JSON.stringify({ keys })}\n---\n`,
    `limits: { oops\n${list}---\n`,
  ]) {
    expect(revokedBy(text, [a, b, deleted]), text).toEqual(["b", "deleted"]);
  }
});

test.for(["", "  "])("a closing brace below its dash revokes no key (indent %j)", (indent) => {
  const [a, b, deleted] = [user("a"), user("b"), user("deleted")];
  const linesOf = (entry) => ["- {", `  ${JSON.stringify(entry).slice(1, -1)}`, "}"];
  const lines = [a, { ...b, disabled: true }].flatMap(linesOf).map((line) => indent + line);
  const text = ["oops: 1", "keys:", ...lines, ""].join("\n");
  expect(revokedBy(text, [a, b, deleted])).toEqual(["b", "deleted"]);
});
