import fc from "fast-check";
import { expect, test } from "vitest";
import { areaUnderCurve, averagePrecision } from "./auc.ts";
import { kolmogorovSmirnov } from "./kolmogorov-smirnov.ts";
import { tally } from "./tally.ts";

const values = fc.array(fc.integer({ min: 0, max: 6 }), { minLength: 2, maxLength: 12 });

test("AUC is the share of pairs in which the hit is lower, ties counting half", () => {
  fc.assert(
    fc.property(values, values, (hits, misses) => {
      const scores = hits.flatMap((hit) => misses.map((miss) => (1 + Math.sign(miss - hit)) / 2));
      const expected = scores.reduce((sum, score) => sum + score) / scores.length;
      expect(areaUnderCurve(tally(hits, misses)).auc).toBeCloseTo(expected, 12);
    }),
    { seed: 1 },
  );
});

test("a few samples that all tie do not pass for certainty", () => {
  expect(areaUnderCurve(tally([1, 1, 1], [1, 1, 1]))).toEqual({ auc: 0.5, aucLow: 0, aucHigh: 1 });
});

test("average precision groups ties", () => {
  expect(averagePrecision(tally([1, 2], [2, 3]))).toBeCloseTo((1 + 2 / 3) / 2, 12);
});

test.each([
  [5, 5],
  [4, 7],
  [8, 3],
])("KS p-values for %i and %i equal a count of every ordering", (hitCount, missCount) => {
  const positions = Array.from({ length: hitCount + missCount }, (_, index) => index);
  const results = [];
  for (let mask = 0; mask < 2 ** positions.length; mask++) {
    const hits = positions.filter((index) => (mask >> index) & 1);
    if (hits.length !== hitCount) continue;
    const misses = positions.filter((index) => !hits.includes(index));
    const leads = positions.map(
      (at) =>
        hits.filter((x) => x <= at).length * missCount -
        misses.filter((x) => x <= at).length * hitCount,
    );
    results.push({
      ...kolmogorovSmirnov(tally(hits, misses)),
      above: Math.max(...leads),
      either: Math.max(...leads.map(Math.abs)),
    });
  }
  const shareReaching = (key, gap) =>
    results.filter((result) => result[key] >= gap).length / results.length;
  for (const { ksP, ksPOneSided, above, either } of results) {
    expect(ksP).toBeCloseTo(shareReaching("either", either), 12);
    expect(ksPOneSided).toBeCloseTo(shareReaching("above", above), 12);
  }
});

test("with ties, the p-value is that of the ties as they are", () => {
  // All three ones fall in the same sample in 2 × C(5, 3) of C(10, 3) arrangements.
  expect(kolmogorovSmirnov(tally([1, 1, 1, 0, 0], [0, 0, 0, 0, 0])).ksPWithTies).toBeCloseTo(
    20 / 120,
    12,
  );
});
