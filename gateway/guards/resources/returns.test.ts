import fc from "fast-check";
import { expect, test } from "vitest";
import { returnsSchema } from "../../../proto/config/resources.ts";
import { officeGateway } from "../../../testing/mcp.ts";
import { ask, exchange, labellingGateway, OFFICE_TOOLS } from "../../../testing/sessions.ts";
import { SLOW } from "../../../testing/slow.ts";
import { covers } from "../labels/label.ts";
import { resultLabeller, worstLabelOf } from "../labels/rule-lookup.ts";

const OPEN = { sources: ["open"] };
const SECRET = { sources: ["secret"], readers: ["inhouse"] };
const FILES = {
  "**": OPEN,
  "data/fixtures/**": SECRET,
  "data/fixtures/README": OPEN,
  keys: SECRET,
};
const TIGHTEST = "open secret untraced";
const SEARCH = ["search", { q: "a package" }];

const byPath = (table, as = "path") => ({ argument: "path", as, table });
const inhouse = (returns) => ({ recipient: "inhouse", accepts: "any", returns });

function rulesWith(...tables) {
  const policyOf = (returns) => ({ tools: { read: inhouse(returnsSchema.parse(returns)) } });
  return { policies: tables.map((returns) => ({ ...policyOf(returns), assignsLabels: true })) };
}

const labelOf = (rules, path) => resultLabeller(rules, "read")(JSON.stringify({ path }));
const idsIn = ({ sources }) => sources.map(({ id }) => id).join(" ");
const sourcesOf = (returns, path) => idsIn(labelOf(rulesWith(returns), path));

test(
  "reading a README leaves a search open, and reading a fixture with the same tool does not",
  SLOW,
  async () => {
    const read = { ...inhouse(byPath({ README: OPEN, "fixtures/**": SECRET })), arguments: [] };
    const { ruleOf } = await labellingGateway({ tools: { ...OFFICE_TOOLS, read } });
    for (const [path, expected] of [
      ["README", "admitted"],
      ["fixtures/users.json", "release"],
      ["unlisted", "release"],
    ]) {
      const history = [ask(), ...exchange("read", "text", { path })];
      expect(await ruleOf(SEARCH, history, { session: `shown ${path}` })).toBe(expected);
      expect(await ruleOf(["read", { path }], [ask()], { session: path })).toBe("admitted");
      expect(await ruleOf(SEARCH, [ask()], { session: path })).toBe(expected);
    }
  },
);

test("a dispatched result is labelled by its resource too", SLOW, async () => {
  const { open } = await officeGateway({ rules: { office__read: inhouse(byPath(FILES)) } });
  const { call } = await open({ session: "one" });
  await call("office__read", { path: "README" });
  expect((await call("office__search")).text).toBe("No results.");
  await call("office__read", { path: "data/fixtures/a" });
  expect((await call("office__search")).rule).toBe("release");
});

test("a narrower key wins, and a lost session has them all", () => {
  const paths = ["./src/a.ts", "src/", "keys/", "data/fixtures/a", "data/fixtures/README"];
  const found = paths.map((path) => sourcesOf(byPath(FILES), path));
  expect(found).toEqual(["open", "open", "secret", "secret", "open"]);
  expect(idsIn(worstLabelOf(rulesWith(byPath(FILES))))).toBe(TIGHTEST);
});

test("whatever a tool might take for another path gets the tightest label", () => {
  const paths = [
    ...["src/../keys", "data//fixtures/a", "data/./fixtures/a", "KEYS", "\u212aeys", "keys."],
    ...["data\\fixtures", "%6beys", "/repo/keys", "~/keys", "file:keys", "ke*", "{keys,a}"],
    ...["data", ".", "keys/id", "a keys", "keys\n", "-r", "", "a/".repeat(40), ["a"], 1, null],
  ];
  expect(paths.filter((path) => sourcesOf(byPath(FILES), path) !== TIGHTEST)).toEqual([]);
  const texts = ["{}", "{", '"a"', '{"path":"keys","path":"a"}', '{"path":"a","PATH":"keys"}'];
  const labels = texts.map(resultLabeller(rulesWith(byPath(FILES)), "read"));
  expect(labels.map(idsIn)).toEqual(texts.map(() => TIGHTEST));
});

test("a long argument beside the path changes nothing, and hides no repeated key", () => {
  const labeller = resultLabeller(rulesWith(byPath(FILES)), "read");
  const long = JSON.stringify('a "path":\\'.repeat(200));
  const texts = [
    `{"text":${long},"path":"a"}`,
    `{"path":"keys","text":${long},"path":"a"}`,
    `{"path":"${"a".repeat(2000)}"}`,
  ];
  expect(texts.map(labeller).map(idsIn)).toEqual(["open", TIGHTEST, TIGHTEST]);
});

test("keys that overlap are joined, and only a file is known to hold no others", () => {
  const table = { "docs/**": OPEN, "**/*.key": SECRET };
  expect(sourcesOf(byPath(table, "file"), "docs/a.key")).toBe("open secret");
  expect(sourcesOf(byPath(table, "file"), "docs/a")).toBe("open");
  expect(sourcesOf(byPath(table), "docs/a")).toBe(TIGHTEST);
  expect(sourcesOf(byPath({ "*": OPEN, "**": SECRET }), "src")).toBe("open secret");
});

test("names, hosts and absolute paths", () => {
  const names = byPath({ "*": OPEN, "acme/*": SECRET, 7: SECRET }, "name");
  const found = ["other/app", "acme/app", 7, "ACME/app", "a/../acme/app"];
  expect(found.map((name) => sourcesOf(names, name))).toEqual([
    "open",
    "secret",
    "secret",
    TIGHTEST,
    TIGHTEST,
  ]);
  const hosts = byPath({ "*": OPEN, "*.acme.example": SECRET }, "url");
  expect(sourcesOf(hosts, "https://other.example/a?b")).toBe("open");
  expect(sourcesOf(hosts, "https://Wiki.acme.example./")).toBe("secret");
  expect(sourcesOf(hosts, "https://other.example@wiki.acme.example/")).toBe(TIGHTEST);
  const absolute = byPath({ "/**": OPEN, "/repo/keys": SECRET });
  expect([sourcesOf(absolute, "/tmp/a"), sourcesOf(absolute, "keys")]).toEqual(["open", TIGHTEST]);
});

test("a key that would match nothing is refused", () => {
  const isTaken = (key) => returnsSchema.safeParse(byPath({ a: OPEN, [key]: SECRET })).success;
  expect(["b/", "./b", "/b", "b/**.key", "*.{key,pem}", "b\\c", "!b"].filter(isTaken)).toEqual([]);
  expect(isTaken("b/**/*.key")).toBe(true);
});

test("no spelling of a private path or of its folders, and no second policy, loosens its label", () => {
  const segments = fc.array(fc.constantFrom("a", "b", "c.md"), { minLength: 1, maxLength: 3 });
  const respellings = [
    (path) => path,
    (path) => path.toUpperCase(),
    (path) => `./${path}/`,
    (path) => `a/../${path}`,
    (path) => `/repo/${path}`,
    (path) => path.replaceAll("/", "\\"),
    (path) => encodeURIComponent(path),
    (path) => path.split("/").slice(0, -1).join("/"),
    (path) => `${path}/inside`,
  ];
  const wide = fc.subarray(["**", "*", "a/**", "**/*.md", "*/b"], { minLength: 1 });
  fc.assert(
    fc.property(segments, wide, fc.constantFrom(...respellings), (parts, keys, respell) => {
      const path = parts.join("/");
      const loose = Object.fromEntries(keys.map((key) => [key, OPEN]));
      const rules = rulesWith(byPath({ ...loose, [path]: SECRET }), byPath(loose));
      const label = labelOf(rules, respell(path));
      return covers(label, returnsSchema.parse(SECRET)) && covers(worstLabelOf(rules), label);
    }),
    { numRuns: 400 },
  );
});
