import { expect, test } from "vitest";
import { conclusionsOf } from "./controls.ts";

test.each([
  [0.55, "silent"],
  [0.62, "inconclusive"],
])(
  "a counter that hid the control's hit, with an interval up to %s, is %s",
  (aucHigh, counters) => {
    const observables = [
      { name: "time_to_first_byte", aucLow: 0.45, aucHigh: 0.55 },
      { name: "header.x-processing-ms", aucLow: 0.5, aucHigh },
    ];
    const control = { timing: "passed", counters: "failed" };
    expect(conclusionsOf({ observables, margin: 0.1 }, control, false)).toEqual({
      timing: "bounded",
      counters,
    });
  },
);
