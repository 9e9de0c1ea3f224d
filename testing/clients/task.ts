// What every client is asked to do. Each driver takes `{ url, apiKey }` and gives:
//   stream()            the pieces of a streamed text
//   structured()        an object that fits VERDICT
//   useTool(options)    the final text, after running `options.run` for each call of the tool
// `options.isForced` requires a call in the first turn, and `options.isStreamed` streams both.
import { z } from "zod";

export const QUESTION = "Is it warm in Oslo?";
export const MAX_TOKENS = 96;

// Enums and booleans keep a model with random weights to an answer that ends.
export const VERDICT = z.object({ isWarm: z.boolean(), sky: z.enum(["clear", "grey"]) });
export const PLACE = z.object({ city: z.enum(["Oslo", "Lima"]) });
export const WEATHER = { name: "weather", description: "The weather in a city." };

export const question = () => [{ role: "user", content: QUESTION }];

export async function collect(stream, pick = (piece) => piece) {
  const pieces = [];
  for await (const event of stream) pieces.push(pick(event));
  return pieces.filter(Boolean);
}
