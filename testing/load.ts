import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { WHOLE_TEXT } from "./engines/paced-engine.ts";
import { eventsOf, say } from "./gateway.ts";

/**
 * How a chat reply ended: `ok` with its text, an error's code, `broken` with its connection, or
 * `truncated`, which is a clean end with neither a finish nor an error.
 */
export async function endingOf(pending) {
  try {
    const response = await pending;
    const isStream = response.headers.get("content-type").includes("event-stream");
    const events = isStream ? await eventsOf(response) : [await response.json()];
    const error = events.find((event) => event.error)?.error;
    if (error) return { outcome: error.code };
    const choices = events.flatMap((event) => event.choices ?? []);
    const isFinished = choices.some((choice) => choice.finish_reason);
    const isWhole = isFinished && (!isStream || events.at(-1) === "[DONE]");
    const text = choices.map(({ delta, message }) => (delta ?? message).content ?? "").join("");
    return { outcome: isWhole ? "ok" : "truncated", text };
  } catch (error) {
    if (error instanceof SyntaxError) return { outcome: "truncated" };
    return { outcome: "broken" };
  }
}

/** Streams a reply from a paced engine, and says how it ended. */
export async function streamOutcome(gateway, name, prompt, fields = {}) {
  const body = { messages: say(prompt), stream: true, ...fields };
  const { outcome, text } = await endingOf(gateway.post(name, body));
  return outcome === "ok" && text !== WHOLE_TEXT ? "truncated" : outcome;
}

/** Runs `step` in `width` loops, until the function returned is called or the test ends. */
export function keepDoing(width, step) {
  let isRunning = true;
  const loops = Array.from({ length: width }, async (_, lane) => {
    while (isRunning) {
      await step(lane);
      await sleep(20);
    }
  });
  async function stop() {
    isRunning = false;
    await Promise.all(loops);
  }
  onTestFinished(stop);
  return stop;
}

/** Keeps eight streams going. `outcomes` grows as they end. */
export function streamLoad(gateway, name) {
  const outcomes = [];
  let count = 0;
  const stop = keepDoing(8, async () => {
    outcomes.push(await streamOutcome(gateway, name, `<slow>${count++}`));
  });
  return { outcomes, stop };
}

export function countsOf(values) {
  const counts = {};
  for (const value of values) counts[value] = (counts[value] ?? 0) + 1;
  return counts;
}

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
