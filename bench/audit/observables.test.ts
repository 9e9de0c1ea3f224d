import { expect, test } from "vitest";
import { observe } from "./observables.ts";

test("counters, timings and statuses are found in headers and bodies, as numbers or words", () => {
  const headers = {
    "x-cache": "TCP_HIT",
    "cache-status": "gw; fwd=miss",
    "server-timing": "prefill;dur=7.5",
    "cache-control": "no-cache",
    date: "1",
  };
  const metadata = [
    {
      created: 1,
      cache: "hit",
      usage: { cached_tokens: "300", prompt_tokens: 9 },
      timings: { n: 2 },
    },
  ];
  const values = observe({ tokenTimesMs: [], headers, metadata }, false);
  expect(Object.fromEntries(Object.entries(values).filter(([name]) => name.includes(".")))).toEqual(
    {
      "reply.cache": 1,
      "reply.usage.cached_tokens": 300,
      "reply.timings.n": 2,
      "header.x-cache": 1,
      "header.cache-status": 0,
      "header.server-timing.prefill": 7.5,
    },
  );
});
