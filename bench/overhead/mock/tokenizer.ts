/** About the size of Qwen's, so that most ids have five or six digits. */
const VOCABULARY_SIZE = 150_000;
/** No token crosses one of these parts' ends, so a word has the same ids in any context. */
const PARTS = /<\|\w+\|>| ?[\w-]+|\s+|./gs;
/** A longer run of letters is no word, and a vocabulary has only scraps of it. */
const MAX_WORD_LENGTH = 16;
const SCRAP_LENGTH = 2;
const SYLLABLE_LENGTH = 5;
/** One word in this many is cut finer, which brings a text to about four characters a token. */
const RARE_WORD_ODDS = 4;
const RARE_SYLLABLE_LENGTH = 3;

const FNV_OFFSET = 0x811c9dc5;
const FNV_PRIME = 0x01000193;

/** Has no vocabulary: a token's id is a hash of its text. */
export function tokenize(text: string): number[] {
  const ids: number[] = [];
  for (const part of text.match(PARTS) ?? []) {
    const length = tokenLengthIn(part);
    for (let start = 0; start < part.length; start += length) {
      ids.push(idOf(part.slice(start, start + length)));
    }
  }
  return ids;
}

function tokenLengthIn(part: string): number {
  if (part.startsWith("<|")) return part.length;
  if (part.length > MAX_WORD_LENGTH) return SCRAP_LENGTH;
  return idOf(part) % RARE_WORD_ODDS === 0 ? RARE_SYLLABLE_LENGTH : SYLLABLE_LENGTH;
}

function idOf(token: string): number {
  let hash = FNV_OFFSET;
  for (let index = 0; index < token.length; index++) {
    hash = Math.imul(hash ^ token.charCodeAt(index), FNV_PRIME);
  }
  return (hash >>> 0) % VOCABULARY_SIZE;
}
