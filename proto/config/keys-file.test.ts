import { join } from "node:path";
import { expect, test } from "vitest";
import { keyOf, user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { sha256Hex } from "../support/bearer-token.ts";
import { NO_RULES } from "./keys.ts";
import { KeysReader } from "./keys-file.ts";
import { loadConfig } from "./load.ts";

const flow = (name, more = "") =>
  `- { sha256: ${sha256Hex(keyOf(name))}, tenant: acme, user: ${name}${more} }\n`;
const block = (name, more = "") =>
  `- key: ${keyOf(name)}\n  tenant: acme\n  user: ${name}\n${more}`;
const json = (name, fields) => JSON.stringify(user(name, fields));
const [A, B, C] = ["a", "b", "c"].map((name) => flow(name));

/** Who is let in by a gateway that starts on this file, and the lines that it names. */
function load(text, keys = []) {
  const models = { m: { engine: "embedded", source: "tiny" } };
  const config = JSON.stringify({ models, keys, keysFile: "keys.yaml" });
  const folder = scratchFolder({ "kvfence.json": config, "keys.yaml": text });
  const loaded = loadConfig(join(folder, "kvfence.json"), {});
  expect(String(loaded.fileKeys.mistakes)).not.toContain("key-for-tests");
  const admitted = loaded.keys.filter(({ disabled }) => !disabled).map((entry) => entry.user);
  return [admitted.join(""), [...new Set(loaded.fileKeys.mistakeLines)]];
}

test.each([
  ["an unknown policy", A + flow("b", ", policy: defualt") + C, [2]],
  ["a misspelt disabled", A + flow("b", ", disbled: true") + C, [2]],
  ["disabled: yes", A + flow("b", ", disabled: yes") + C, [2]],
  ["disabled twice", A + flow("b", ", disabled: false, disabled: true") + C, [2]],
  ["a disabled entry with a mistake", A + flow("b", ", disabled: true, expires: soon") + C, [2]],
  ["a disabled copy below", A + B + C + flow("b", ", disabled: true"), [4]],
  ["a disabled copy above", flow("b", ", disabled: true") + A + B + C, [3]],
  ["a misspelt copy", A + B + C + block("b", "  disable: true\n"), [4]],
  ["a copy that is not YAML", `${A}${B}${C}- { key: ${keyOf("b")}, disabled: "true }\n`, [4]],
  ["an unset variable", A + flow("b", `, role: "\${UNSET}"`) + C, [2]],
  ["an open quote", A + flow("b", ', name: "x') + C, [2]],
  ["a missing brace", A + B.replace("}", "") + C, [2]],
  ["a stray disabled", `${A}${B}  disabled: true\n${C}`, [2]],
  ["a disabled with a dash of its own", `${A}${B}- disabled: true\n${C}`, [3]],
  ["an indented one", `${A}${block("b", "  - disabled: true\n")}${C}`, [5]],
  ["one with no space", `${A}${B}- disabled:true\n${C}`, [3]],
  ["one in JSON", `[\n${json("a")},\n${json("b")},\n{"disabled":true},\n${json("c")}]`, [4]],
  ["a disabled that folds into a value", A + block("b", "    disabled:true\n") + C, [2]],
  ["an expiry that folds into a value", A + block("b", "    expires:2020-01-01\n") + C, [2]],
  ["an entry without its dash", A + B.slice(2) + C, [2]],
  ["an indented entry without its dash", block("a") + B.replace("-", " ") + C, [4]],
  [
    "JSON with a later entry in a comment",
    `[\n${json("a")},\n// ${json("b")},\n${json("c")}]`,
    [3],
  ],
  ["JSON with a /* comment", `[\n${json("a")}, /* ${json("b")}, */\n${json("c")}]`, [2]],
  ["a tab", block("a") + block("b", "\tdisabled: true\n") + block("c"), [4]],
  ["an entry that is indented too far", `${A}  ${C}`, [2]],
  ["a stray first line", `oops: [\n${A}${C}`, [1]],
  ["an item that is no key", `${A}-\n- [x]\n${C}`, [2, 3]],
  ["an alias as a key", `${A}- { key: *${keyOf("b")} }\n${C}`, [2]],
  ["no space after a colon", `${A}- { key:${keyOf("b")}, tenant: acme }\n${C}`, [2]],
  ["a key without its field", `${A}- { ${keyOf("b")}, tenant: acme }\n${C}`, [2]],
  ["an endless alias", `${A}- &x { key: [*x] }\n${C}`, [2]],
  ["a byte that is not UTF-8", Buffer.from(A + flow("b", ", name: é") + C, "latin1"), [2]],
  ["NUL bytes", `${A}${B}\0\0\0\n${C}`, [2]],
  ["a note that names another key", A + flow("b", `, replaces: ${keyOf("a")}`) + C, [2]],
  [
    "a name that a bad entry has too",
    A + flow("b", ", name: n, policy: x") + flow("c", ", name: n"),
    [2],
  ],
  ["a repeated entry", A + A + C, [2]],
  ["broken JSON", `[\n${json("a")},\n${json("b").replace(",", " ")},\n${json("c")}\n]\n`, [3]],
  ["JSON below a stray line", `// Keys\n[\n${json("a")},\n${json("c")}\n]\n`, [1]],
  ["JSON with an entry in a comment", `[\n// ${json("b")},\n${json("a")},\n${json("c")}\n]\n`, [1]],
  ["JSON that lacks a comma", `[\n${json("a")}\n${json("c")}\n]\n`, [3]],
  [
    "merges and a syntax error",
    `${A.replace("-", "- &a")}- { oops\n- { <<: *a, sha256: ${"c".repeat(64)}, user: c }\n`,
    [2],
  ],
])("%s is named by its line, and holds back no other key", (_, text, lines) => {
  expect(load(text)).toEqual(["ac", lines]);
});

test.each([
  ["a document marker and comments", `# Keys\n---\n${A}# ${B}\n${C}...\n`],
  ["an indented list", `  ${A}  ${C}`],
  ["JSON on one line", `[${json("a", { name: "{ ] #" })},${json("c")}]`],
  ["a list in brackets", `[ # {\n  ${A.slice(2, -1)}, # it's ]\n  # ${B}  ${C.slice(2, -1)},\n]`],
  ["CRLF in UTF-16", Buffer.from(`\ufeff${(block("a") + C).replaceAll("\n", "\r\n")}`, "utf16le")],
  ["text that looks like an entry", block("a", `  name: >-\n    ${B}`) + C],
])("a file with %s has no mistake", (_, text) => {
  expect(load(text)).toEqual(["ac", []]);
});

test("the file disables a key that the config has too", () => {
  expect(load(flow("b", ", disabled: true") + C, [user("a"), user("b")])).toEqual(["ac", [1]]);
});

test("the config does not repeat a key that lacks the space after its colon", () => {
  const config = `models: { m: { engine: embedded, source: tiny } }
keys:
  - { key:${keyOf("a")}, tenant: acme }
`;
  const read = () => loadConfig(join(scratchFolder({ "c.yaml": config }), "c.yaml"), {});
  expect(read).toThrow(/c\.yaml:3.*space/);
  expect(read).not.toThrow(keyOf("a"));
});

test("a second reading parses only the entries that have changed", () => {
  const reader = new KeysReader({});
  const [first, second] = [A + B, C + A].map((text) => reader.read("keys.yaml", text, NO_RULES));
  expect(second.keys.map((entry) => entry.user)).toEqual(["c", "a"]);
  expect(second.keys[1]).toBe(first.keys[0]);
});

test.for(["\n", "\r\n"])("a closing brace may stand right below its dash (%j)", (lineEnd) => {
  const spread = (entry) => entry.replace("{ ", "{\n  ").replace(" }", "\n}");
  const entries = [A, flow("b", ", disabled: true"), flow("c", ", oops: 1"), flow("d")];
  const text = entries.map(spread).join("").replaceAll("\n", lineEnd);
  expect(load(text)).toEqual(["ad", [7]]);

  const { origin, content } = new KeysReader({}).read("keys.yaml", text, NO_RULES).list.items[1];
  const [from, to] = content.disabledAt.map((offset) => origin + content.start + offset);
  expect(text.slice(from, to)).toBe("true");
});

test("a proxy's list is part of its entry, and a `disabled` that slips into it bars the key", () => {
  const rules = "  proxy:\n    tenantHeader: x-team\n    userHeader: x-user\n    tenants:\n";
  const entry = `- name: front\n  key: ${keyOf("front")}\n${rules}    - acme\n    - globex\n`;
  const read = (text) => new KeysReader({}).read("keys.yaml", A + text + C, NO_RULES);
  expect(read(entry).keys.map(({ proxy }) => proxy?.tenants)).toEqual([
    undefined,
    ["acme", "globex"],
    undefined,
  ]);
  for (const slip of ["    disabled: true\n", "    - disabled: true\n", "       disabled:true\n"]) {
    expect(read(entry + slip).barred).toContain(sha256Hex(keyOf("front")));
  }
});
