// What is remembered of a text. A model's is read loosely, so that no change of punctuation or
// case disowns it. A person's is read exactly, so that it vouches for nothing that only looks alike.
import { unescape as percentDecoded } from "node:querystring";
import { wholeNumbersIn } from "./whole-values.ts";

/** These scripts put no space between words. */
const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}`;
const PIECE = new RegExp(String.raw`[${UNSPACED}]|(?:(?![${UNSPACED}])\p{L})+|\p{N}+`, "gu");
/** A value may start or end beside these, and normalising could join them to its letters. */
const VALUE_EDGE = new RegExp(String.raw`[${UNSPACED}\ufeff]`, "gu");
const NUMBER = /\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?/gi;
const JSON_ESCAPE = /\\+(?:u([0-9a-fA-F]{4})|[bfnrt])/g;
/** The same as one parser reads it, for which two backslashes are one and escape nothing. */
const EXACT_JSON_ESCAPE = /\\(?:u([0-9a-fA-F]{4})|[bfnrt\\])/g;
/** A mail address, a host, a path, or a code such as an account's. */
const ADDRESS = /\S@\S|\p{L}[./]\p{L}|\d[\d.-]{5}|\p{L}[_-]?\d|\d\p{L}{2}/u;

const BREAKS = String.raw`\s"\x60«»，。；：、！？「」（）“”„()\[\]\{\}<>,;:`;
const WORD = new RegExp(`[${UNSPACED}]|[^${BREAKS}${UNSPACED}]+`, "gu");
const WORD_EDGES = /^['‘$€£*]{1,3}|[.!?'’*]{1,3}$/g;

/** The runs of letters, and of digits, in a text. */
export function piecesOf(text: string): string[] {
  const plain = text.replace(VALUE_EDGE, " $& ").normalize("NFKC").toLowerCase();
  return plain.replace(/\p{Cf}/gu, "").match(PIECE) ?? [];
}

/** Each piece that a runtime could read in a model's text, and whether it is part of an address. */
export function* piecesWrittenIn(text: string): Generator<[piece: string, isAddress: boolean]> {
  const unescaped = text.replace(JSON_ESCAPE, characterOf);
  const parsed = text.replace(EXACT_JSON_ESCAPE, characterOf);
  const readings = new Set([text, parsed, unescaped, percentDecoded(unescaped)]);
  for (const word of [...readings].flatMap((reading) => reading.split(/\s+/))) {
    const numbers = (word.match(NUMBER) ?? []).map((digits) => Number(digits.replaceAll(",", "")));
    const isAddress = ADDRESS.test(word);
    for (const piece of piecesOf([word, ...numbers].join(" "))) yield [piece, isAddress];
  }
}

/** Each number, word and pair of words in a person's text. */
export function phrasesIn(text: string): string[] {
  const words = wordsOf(text);
  return [...Array.from(wholeNumbersIn(text), String), ...words, ...pairsOf(words)];
}

/** The phrases that a person must have said for a value to be theirs. */
export function phrasesOf(value: string | number): string[] {
  const words = wordsOf(String(value));
  return words.length > 1 ? pairsOf(words) : [words[0] ?? ""];
}

function characterOf(sequence: string, code?: string): string {
  if (code !== undefined) return String.fromCharCode(Number.parseInt(code, 16));
  return sequence === "\\\\" ? "\\" : " ";
}

function wordsOf(text: string): string[] {
  return (text.match(WORD) ?? []).map((word) => word.replace(WORD_EDGES, "")).filter(Boolean);
}

function pairsOf(words: readonly string[]): string[] {
  return words.slice(1).map((word, index) => `${words[index]} ${word}`);
}
