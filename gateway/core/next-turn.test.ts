import { expect, test } from "vitest";
import { nextTurn, turnInCrowd } from "./next-turn.ts";

test("a crowd goes in order, 16 in each turn, and holds up nobody else", async () => {
  const passed = [];
  for (let index = 0; index < 50; index++) {
    void Promise.resolve(turnInCrowd("acme")).then(() => passed.push(index));
  }
  expect(turnInCrowd("globex")).toBeUndefined();

  const counts = [];
  await Promise.resolve();
  for (let turn = 0; turn < 4; turn++) {
    counts.push(passed.length);
    await nextTurn().then(() => new Promise(process.nextTick));
  }
  expect(counts).toEqual([16, 32, 48, 50]);
  expect(passed).toEqual([...Array(50).keys()]);
  expect(turnInCrowd("acme")).toBeUndefined();
});

test("no more than 8,192 of a crowd wait", () => {
  const turns = Array.from({ length: 10_000 }, () => turnInCrowd("flood"));
  expect(turns.filter(Boolean)).toHaveLength(8192);
});
