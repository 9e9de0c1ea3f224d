import { expect, test } from "vitest";
import { UsageMeter } from "./usage-meter.ts";

const TOKEN = { kind: "text", text: "word" };
const FINISH = { kind: "finish", reason: "stop", usage: { promptTokens: 90, outputTokens: 900 } };

test("a quota is charged for all of a fallback's reply, after a paced model has failed", () => {
  const meter = new UsageMeter(100);
  meter.pace = "lanes";
  const failure = { hasFailed: true, didNoWork: true, isFailureReleased: true };
  Object.assign(meter.beginAttempt(), failure);
  meter.pace = undefined;
  meter.beginAttempt().received.note(FINISH);
  expect(meter.chargeFor(356)).toBe(990);
  expect(meter.billedTokens).toEqual({ prompt: 90, cached: 0, output: 900, isEstimate: false });
});

test("a padded reply that is cut short is charged the same, however far its engine had got", () => {
  function charges(received) {
    const meter = new UsageMeter(100);
    meter.pace = "padding";
    const attempt = meter.beginAttempt();
    for (const event of received) attempt.received.note(event);
    attempt.released.note(TOKEN);
    return [meter.chargeFor(0), meter.chargeFor(356), meter.billedTokens.output];
  }
  expect(charges([TOKEN])).toEqual([101, 356, 1]);
  expect(charges([TOKEN, TOKEN, FINISH])).toEqual([101, 356, 1]);
});
