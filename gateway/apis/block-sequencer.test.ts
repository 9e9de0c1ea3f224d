import { expect, test } from "vitest";
import { BlockSequencer } from "./block-sequencer.ts";

const text = (text) => ({ kind: "text", text });
const call = (index, text, name = undefined) => ({ kind: "toolCall", index, text, name });
const FINISH = { kind: "finish", reason: "stop" };

/** The steps that each event gives, in short. */
function stepsOf(...events) {
  const sequencer = new BlockSequencer();
  function describe({ kind, index, block, text }) {
    if (kind === "open") return `<${index} ${block.name ?? block.kind}>`;
    return kind === "delta" ? text : `</${index}>`;
  }
  return events.map((event) => sequencer.push(event).map(describe).join(""));
}

test("text and the first call go out at once, and what interleaves with the call is held", () => {
  expect(
    stepsOf(
      text("a"),
      call(0, "b", "f"),
      call(1, "c", "g"),
      call(0, "d"),
      call(1, "e"),
      text("h"),
      FINISH,
    ),
  ).toEqual(["<0 text>a", "</0><1 f>b", "", "d", "", "", "</1><2 g>ce</2><3 text>h</3>"]);
});

test("empty text opens no block", () => {
  expect(stepsOf(text(""), call(0, "", "f"), text(""), FINISH)).toEqual(["", "<0 f>", "", "</0>"]);
});

test("a call waits for its name", () => {
  expect(stepsOf(call(0, "a"), call(0, "b", "f"), FINISH)).toEqual(["", "", "<0 f>ab</0>"]);
});

test("a reply with no output has one empty text", () => {
  expect(stepsOf(FINISH)).toEqual(["<0 text></0>"]);
});
