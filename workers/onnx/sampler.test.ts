import { expect, test } from "vitest";
import { Sampler } from "./sampler.ts";

const PROBABILITIES = [0.05, 0.5, 0.15, 0.3];

function draw(count, sampling, { prompt = [], banned = [] } = {}) {
  const sampler = new Sampler({
    sampling: { biases: [], seed: "1", ...sampling },
    prompt,
    bannedTokens: banned,
  });
  return Array.from({ length: count }, () =>
    sampler.next(Float32Array.from(PROBABILITIES, Math.log)),
  );
}

test.each([
  [{}, PROBABILITIES],
  [{ temperature: 0 }, [0, 1, 0, 0]],
  [{ temperature: 0.5 }, [0.007, 0.685, 0.062, 0.247]],
  [{ topP: 0.75 }, [0, 0.625, 0, 0.375]],
  [{ topP: 0 }, [0, 1, 0, 0]],
  [{ topK: 3 }, [0, 0.526, 0.158, 0.316]],
  [{ minP: 0.5 }, [0, 0.625, 0, 0.375]],
  [{ biases: [{ token: 0, bias: 100 }] }, [1, 0, 0, 0]],
])("%j draws with the shares %j", (sampling, shares) => {
  const tokens = draw(10_000, sampling);
  for (const [token, share] of shares.entries()) {
    const seen = tokens.filter((drawn) => drawn === token).length / tokens.length;
    expect(Math.abs(seen - share)).toBeLessThanOrEqual(share === 0 ? 0 : 0.02);
  }
});

test("a seed repeats its draws, and no seed does not", () => {
  expect(draw(50, { seed: "7" })).toEqual(draw(50, { seed: "7" }));
  expect(draw(50, { seed: "7" })).not.toEqual(draw(50, { seed: "8" }));
  expect(draw(50, { seed: undefined })).not.toEqual(draw(50, { seed: undefined }));
});

test("penalties and bans move the greedy choice", () => {
  expect(draw(4, { temperature: 0, presencePenalty: 1 })).toEqual([1, 3, 1, 1]);
  expect(draw(4, { temperature: 0, frequencyPenalty: 1 })).toEqual([1, 3, 1, 2]);
  expect(draw(1, { temperature: 0, repetitionPenalty: 2 }, { prompt: [1] })).toEqual([3]);
  expect(draw(1, { temperature: 0 }, { banned: [1, 3] })).toEqual([2]);
});
