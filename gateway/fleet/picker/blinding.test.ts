import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { freshText, say } from "../../../testing/gateway.ts";
import { blind } from "./blinding.ts";

const KEY = randomBytes(32);
const ofText = (text, key = KEY) => blind({ kind: "text", text }, key).toString();
const ofChat = (messages, tools = []) => blind({ kind: "chat", messages, tools }, KEY).toString();
const piecesOf = (letters) => letters.match(/.{16}/g);
const sharedPieces = (left, right) =>
  piecesOf(left).filter((piece) => right.includes(piece)).length;

test("a blinded prompt is as many letters as it had bytes, up to a bound", () => {
  for (const length of [1, 15, 16, 17, 4000]) {
    expect(ofText(freshText(length))).toMatch(new RegExp(`^[a-p]{${length}}$`));
  }
  expect(ofText("é\ud800")).toHaveLength(5);
  expect(ofText("")).toHaveLength(1);
  expect(ofText("€".repeat(2_000_000))).toHaveLength(1024 * 1024);
});

test("under one key, prompts agree up to their first difference and never again", () => {
  const [opening, rest] = [freshText(1600), freshText(1600)];
  const [left, right] = [ofText(`${opening}a${rest}`), ofText(`${opening}b${rest}`)];
  expect(left.slice(0, 1600)).toBe(right.slice(0, 1600));
  expect(sharedPieces(left, right)).toBe(100);
  expect(sharedPieces(left, ofText(`${opening}a${rest}`, randomBytes(32)))).toBe(0);
  expect(new Set(piecesOf(ofText("a".repeat(1600)))).size).toBe(100);
});

test("a chat's next turn extends it, tools come first, and an image counts as its tokens", () => {
  const first = say(freshText(500));
  const next = ofChat([...first, { role: "assistant", content: "yes" }]);
  expect(next.startsWith(ofChat(first).slice(0, 496))).toBe(true);
  expect(sharedPieces(next, ofChat(first, [{ name: "search" }]))).toBe(0);
  const image = { kind: "image", url: `data:image/png;base64,${freshText(100_000)}` };
  expect(ofChat(say([image])).length).toBeLessThan(6500);
});

test("a registered prefix is left out, so it draws no request to one replica", () => {
  const handbook = { kind: "text", text: "The party of the first part. ".repeat(100) };
  const input = { kind: "text", text: `${handbook.text}What is the notice period?` };
  expect(blind(input, KEY, handbook).toString()).toBe(ofText("What is the notice period?"));
});
