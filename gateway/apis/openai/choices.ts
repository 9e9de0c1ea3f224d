import type { Limits } from "../../../proto/config/limits.ts";
import type { Choice, Choices, ParsedRequest } from "../api.ts";
import { invalid } from "../fields.ts";
import type { OpenAiRenderer } from "./reply.ts";

type Input = Choice["input"];

/** For a reply with `n` choices for each of `inputs`, which are numbered prompt by prompt. */
export function renderingOf<Given extends Input>(
  inputs: readonly [Given, ...Given[]],
  n: number | undefined = 1,
  { maxChoices }: Limits,
  rendererFor: (input: Given) => OpenAiRenderer,
): Pick<ParsedRequest, "renderer" | "choices"> {
  const lead = rendererFor(inputs[0]);
  const count = inputs.length * n;
  if (count === 1) return { renderer: lead };
  if (count > maxChoices) {
    const problem = `expected at most ${maxChoices} choices in all (limits.maxChoices)`;
    throw invalid(n > 1 ? "n" : "prompt", problem);
  }

  const each = inputs.flatMap((input, position) =>
    Array.from({ length: n }, (_, repeat) => {
      const renderer = rendererFor(input).asChoiceOf(lead, position * n + repeat);
      return { input, repeat, renderer };
    }),
  );
  const renderers = each.map(({ renderer }) => renderer);
  const choices: Choices = {
    each,
    closingFrames: (usage, filler) => lead.closingFrames(usage, filler),
    body: (replies, usage) => lead.bodyOfSeveral(renderers, replies, usage),
  };
  return { renderer: lead, choices };
}
