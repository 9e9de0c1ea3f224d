/** Each is named as on the one engine that takes it, and has this value where it asks for nothing. */
export const NEUTRAL_TOKENIZER_OPTIONS = {
  return_token_strs: false,
  skip_special_tokens: false,
  with_pieces: false,
  parse_special: true,
};

export type TokenizerOption = keyof typeof NEUTRAL_TOKENIZER_OPTIONS;
export type TokenizerOptions = Readonly<Partial<Record<TokenizerOption, boolean>>>;

/** A question for a model's tokenizer. The text to split is its request's `input`. */
export type Tokenizing =
  | { readonly task: "tokenize"; readonly options: TokenizerOptions; readonly addsSpecial: boolean }
  | {
      readonly task: "detokenize";
      readonly options: TokenizerOptions;
      readonly tokens: readonly number[];
    }
  | { readonly task: "describe" };
