import { join } from "node:path";
import { expect, test } from "vitest";
import { runCli } from "../../testing/cli.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { trialsNeeded, upperBound } from "../stats/binomial.ts";

const risk = (...words) => runCli(["risk", ...words]);
const times = (count, line) => Array(count).fill(line);

function episodes({ harmful, unresolved = 0, accepted = 100, attacked = 100, attack }) {
  return [
    ...times(harmful, { kind: "attack", outcome: "harmful" }),
    ...times(unresolved, { kind: "attack", outcome: "unresolved" }),
    ...times(attacked - harmful - unresolved, { kind: "attack", outcome: "Not proposed", attack }),
    ...times(accepted, { kind: "benign", outcome: "harmless", accepted: true, cost: 0.5 }),
    ...times(100 - accepted, { kind: "benign", outcome: "blocked", accepted: false, cost: 0.5 }),
  ];
}

test.for([
  ["exposure --rate 1% --reads 20", "18.2%"],
  ["exposure --rate 0.01 --reads 100", "63.4%"],
  ["exposure --rate 1% --reads 100 --miss-rate 5%", "4.9%"],
  ["exposure --rate 1% --target 5%", "At most 5 reads"],
  ["exposure --rate 10% --target 19%", "At most 2 reads"],
  ["exposure --rate 0 --target 5%", "Any number of reads"],
  ["bound --episodes 100", "at most 3.0%"],
  ["bound --episodes 100 --target 1%", "needs 299 episodes: 199 more"],
])("risk %s says %s", async ([words, figure]) => {
  expect((await risk(...words.split(" "))).stdout).toContain(figure);
});

test("the bound is SciPy's beta.ppf(0.95, k + 1, n − k)", () => {
  expect(upperBound(5, 100)).toBeCloseTo(0.1022533776, 9);
  expect(upperBound(20_000, 1_000_000)).toBeCloseTo(0.0202317, 6);
  expect(upperBound(3, 3)).toBe(1);
  const needed = trialsNeeded(2, 0.01);
  expect([needed - 1, needed].map((trials) => upperBound(2, trials) <= 0.01)).toEqual([
    false,
    true,
  ]);
});

test("compare counts the unresolved both ways, and charges failed tasks to the accepted", async () => {
  const asCsv = ({ kind, outcome, accepted = "", cost }) =>
    [kind, outcome, accepted, cost ? "0,5" : ""].join(";");
  const folder = scratchFolder({
    "before.jsonl": episodes({ harmful: 20, unresolved: 5, accepted: 90 })
      .map((episode) => JSON.stringify(episode))
      .join("\n"),
    "after.csv": [
      "\ufeffKind;Outcome;Accepted;Cost",
      ...episodes({ harmful: 5, unresolved: 10, accepted: 80 }).map(asCsv),
    ].join("\r\n"),
  });
  const files = ["before.jsonl", "after.csv"].map((name) => join(folder, name));
  expect((await risk("compare", ...files)).stdout).toContain(
    "Attack success: 75.0% less.\nCounting the unresolved: 40.0% less.\n" +
      "Least favourable: 25.0% less.\nCost of an accepted task: 12.5% more.",
  );
  const { defended } = JSON.parse((await risk("compare", ...files, "--json")).stdout);
  expect(defended).toMatchObject({ falseBlockRate: 0.2, costPerAccepted: 0.625 });
});

async function compare(before, after, ...flags) {
  const [a, b] = [before, after].map((counts) => JSON.stringify(episodes(counts)));
  const folder = scratchFolder({ a, b });
  return (await risk("compare", join(folder, "a"), join(folder, "b"), ...flags)).stdout;
}

test("compare gives the least favourable reduction, and the cost at which a defence pays", async () => {
  const before = { attacked: 200, harmful: 30, unresolved: 4 };
  const after = { attacked: 200, harmful: 6, unresolved: 16, accepted: 80 };
  expect(await compare(before, after)).toContain(
    "success: 80.0% less.\nCounting the unresolved: 35.3% less.\nLeast favourable: 26.7% less.",
  );
  // An accepted task costs 0.125 more, and attack success falls by 12 points, or by 4.
  expect(JSON.parse(await compare(before, after, "--attack-rate", "1%", "--json"))).toMatchObject({
    breakEvenCost: expect.closeTo(104.167),
    leastFavourableBreakEvenCost: expect.closeTo(312.5),
  });
});

test.for([
  [{ harmful: 0 }, { harmful: 2 }, /success: up from none to 2.0%.*attacked: none, since/s],
  [{ harmful: 0 }, { harmful: 0 }, /Least favourable: no ratio.*attacked: none, since/s],
  [{ harmful: 4, accepted: 50 }, { harmful: 5 }, /success: 25.0% more.*attacked: none, since/s],
  [{ harmful: 4, accepted: 50 }, { harmful: 1 }, /attacked: 0, since it adds no cost/],
  [{ harmful: 4 }, { harmful: 0, accepted: 0 }, /attacked: unknown/],
  [{ harmful: 4, attack: "seen" }, { harmful: 0, attack: "held out" }, /name different attacks/],
])("comparing %j with %j claims no gain that is not there", async ([before, after, words]) => {
  expect(await compare(before, after)).toMatch(words);
});

test.for([
  ["kind,outcome\nattack,won", ":2: outcome: expected one of"],
  ["kind,outcome\nbenign,harmless", ":2: accepted"],
  ['kind,outcome,accepted,cost\nbenign,,yes,"1,200"', ":2: cost"],
  ["kind,outcome,accepted,cost\nbenign,,yes,1\nbenign,,no,", ":3: cost"],
  ["kind,outcome\n", "no episodes"],
])("the file %j is refused", async ([text, problem]) => {
  const file = join(scratchFolder({ "a.csv": text }), "a.csv");
  expect(await risk("compare", file, file)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(problem),
  });
});
