const SIZING_WORDS = [8, 72] as const;

/** How many tokens a server makes of a filler word, from two prompts. Nothing if it will not say. */
export async function tokensPerWordOf(
  promptTokensOf: (wordCount: number) => Promise<number | undefined>,
): Promise<number | undefined> {
  const [few, many] = SIZING_WORDS;
  const fewTokens = await promptTokensOf(few);
  const manyTokens = await promptTokensOf(many);
  return fewTokens && manyTokens && manyTokens > fewTokens
    ? (manyTokens - fewTokens) / (many - few)
    : undefined;
}
