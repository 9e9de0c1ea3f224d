import { createCipheriv } from "node:crypto";
import { TOKENS_PER_IMAGE } from "../../core/images.ts";
import type { ChatInput, ContentPart, TextInput } from "../../core/request.ts";

/** llm-d matches half of this at most, and gRPC takes 4 MiB in one message. */
const MAX_BLINDED_BYTES = 1024 * 1024;
/** A picker reckons four bytes to a token. */
const IMAGE_CHARACTERS = 4 * TOKENS_PER_IMAGE;
const PIECE_BYTES = 16;

/**
 * Letters that stand for a prompt, and are about as many as its bytes. Two prompts share as much of
 * a prefix as their texts do if `key` is the same, and none otherwise.
 *
 * Each piece becomes half of the CBC-MAC of all the text up to its end, which one native call
 * computes for every piece. The other half is thrown away, so the letters cannot be decrypted.
 *
 * `registered` is a start of `input` that is left out. Every replica has it warm, so a picker should
 * neither follow it to one of them nor count it as work.
 */
export function blind(
  input: ChatInput | TextInput,
  key: Buffer,
  registered?: ChatInput | TextInput,
): Buffer {
  const whole = textOfInput(input);
  const start = registered ? textOfInput(registered) : "";
  const own = whole.startsWith(start) ? whole.slice(start.length) : whole;
  const text = Buffer.from(own).subarray(0, MAX_BLINDED_BYTES);
  const cipher = createCipheriv("aes-256-cbc", key, Buffer.alloc(PIECE_BYTES));
  const words = new Uint32Array((Math.floor(text.length / PIECE_BYTES) + 1) * (PIECE_BYTES / 4));
  const letters = Buffer.from(words.buffer);
  const wholeBytes = cipher.update(text).copy(letters);
  cipher.final().copy(letters, wholeBytes);
  for (let index = 0; index < words.length; index++) {
    // The low half of each of four bytes becomes a letter from a to p.
    words[index] = ((words[index] ?? 0) & 0x0f0f0f0f) + 0x61616161;
  }
  return letters.subarray(0, Math.max(text.length, 1));
}

/** In the order in which a template renders it, so that a conversation's next turn only adds to it. */
function textOfInput(input: ChatInput | TextInput): string {
  if (input.kind === "text") return input.text.slice(0, MAX_BLINDED_BYTES);
  let text = input.tools.length > 0 ? JSON.stringify(input.tools) : "";
  for (const { role, reasoning = "", content, toolCalls = [] } of input.messages) {
    if (text.length >= MAX_BLINDED_BYTES) break;
    text += `\n${role}\n${reasoning}`;
    text += typeof content === "string" ? content : content.map(textOfPart).join("");
    for (const call of toolCalls) text += call.name + call.arguments;
  }
  return text.slice(0, MAX_BLINDED_BYTES);
}

function textOfPart(part: ContentPart): string {
  if (part.kind === "text") return part.text;
  return part.url.slice(-IMAGE_CHARACTERS).padEnd(IMAGE_CHARACTERS);
}
