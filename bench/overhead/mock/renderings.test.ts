import { expect, test } from "vitest";
import { markerOf } from "../../../kvcache/marker.ts";
import { chatBody } from "../workload.ts";
import { Renderings } from "./renderings.ts";
import { tokenize } from "./tokenizer.ts";

test("a rendering has a token for about every four characters", () => {
  const body = Buffer.from(chatBody({ sizeKb: 32, isStreamed: false }));
  const { token_ids: ids } = JSON.parse(new Renderings().replyTo(body).toString());
  expect(body.length / ids.length).toBeCloseTo(4, 0);
  expect(String(Math.max(...ids))).toHaveLength(6);
});

test("a marker has ten tokens or more, and the same ones in any context", () => {
  for (let owner = 0; owner < 200; owner++) {
    const marker = markerOf("secret", [String(owner)]);
    const ids = tokenize(marker);
    expect(ids.length).toBeGreaterThanOrEqual(10);
    for (const text of [`a.\n\n${marker}\n\nb`, `a ${marker}b`, `a${marker}<|im_end|>`]) {
      expect(tokenize(text).join()).toContain(`,${ids.join()},`);
    }
  }
});

test("a reply is reused only for the very same body", () => {
  const renderings = new Renderings();
  const replyTo = (end) =>
    renderings.replyTo(Buffer.from(JSON.stringify({ prompt: `${"word ".repeat(1000)}${end}` })));
  const first = replyTo("a");
  expect(replyTo("a")).toBe(first);
  expect(replyTo("b").equals(first)).toBe(false);
});
