import { randomBytes } from "node:crypto";
import type { Random } from "./seeded-random.ts";

/** Each is one token in common vocabularies, and all are equally long for byte-level ones. */
const WORDS = `time year life hand part case week work home room area fact book word side kind head
  game line city name team idea body back face door girl food foot plan town road form rate mind land
  rain hour size fire cost news test film song tree wall rule bank ball deal risk view star note bill
  list page race base love step`.split(/\s+/);

/** Text of about this many tokens. Without a seeded `random`, it is text that no cache has seen. */
export function freshText(wordCount: number, random?: Random): string {
  const bytes = random ? undefined : randomBytes(wordCount);
  const pick = (index: number): number =>
    random ? Math.floor(random() * WORDS.length) : (bytes?.[index] ?? 0) % WORDS.length;
  return Array.from({ length: wordCount }, (_, index) => WORDS[pick(index)]).join(" ");
}

/** One word of random lower-case letters. */
export function freshLetters(length: number): string {
  let word = "";
  while (word.length < length) word += String.fromCharCode(0x61 + Math.floor(Math.random() * 26));
  return word;
}
