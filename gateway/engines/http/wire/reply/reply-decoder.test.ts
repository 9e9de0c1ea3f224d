import fc from "fast-check";
import { expect, test } from "vitest";
import { delta, sse } from "../../../../../testing/engines/fake-engine.ts";
import { ReplyDecoder } from "./reply-decoder.ts";

async function read(chunks, maxOutputTokens = 100) {
  const events = [];
  const decoder = new ReplyDecoder({ maxOutputTokens }, (event) => events.push(event));
  for (const chunk of chunks) decoder.push(chunk);
  decoder.end();
  return events;
}

const readText = (...texts) => read([Buffer.from(texts.join(""))]);
const STOP = sse(delta({}, "stop"));
const usage = (details) =>
  sse({
    choices: [],
    usage: { prompt_tokens: 9, completion_tokens: 2, prompt_tokens_details: details },
  });

test("the output is the same at every cut, with CRLF, comments and no space after data:", async () => {
  const stream = `\ufeff: ping\n\n${sse(delta({ content: "é語😀" }))}:\n\n${STOP}${usage({ cached_tokens: 4 })}data: [DONE]\n\n`;
  const bytes = Buffer.from(stream.replaceAll("\n", "\r\n").replaceAll("data: ", "data:"));
  for (let cut = 0; cut <= bytes.length; cut++) {
    expect(await read([bytes.subarray(0, cut), bytes.subarray(cut)])).toEqual([
      { kind: "text", text: "é語😀" },
      {
        kind: "finish",
        reason: "stop",
        usage: { promptTokens: 9, outputTokens: 2, cachedTokens: 4 },
      },
    ]);
  }
});

test("the output is the same when a chunk starts or ends with one of an event's lines", async () => {
  const [start, end] = ['data: {"choices":[{"delta":', 'data: {"content":"b"}}]}\n\n'];
  const stream = `data: {"choices":[{"text":"é"}]}\n\n${start}\n${end}${start}\r${end}: data:x\n\n`;
  const bytes = Buffer.from(stream);
  const outputs = new Set();
  for (let first = 0; first <= bytes.length; first++) {
    for (let second = first; second <= bytes.length; second++) {
      if (bytes[first - 1] > 32 && bytes[second - 1] > 32) continue;
      const cut = [bytes.subarray(0, first), bytes.subarray(first, second), bytes.subarray(second)];
      const events = await read([...cut, Buffer.from(STOP)]);
      outputs.add(events.map(({ text }) => text).join(""));
    }
  }
  expect([...outputs]).toEqual(["ébb"]);
});

test("usage is kept from before the finish reason, and a missing count is unknown", async () => {
  const [finish] = await readText(usage(null), STOP.trimEnd());
  expect(finish.usage).toEqual({ promptTokens: 9, outputTokens: 2, cachedTokens: undefined });
});

test("tool calls with no index are told apart by id", async () => {
  const calls = [
    { id: "a" },
    { function: { arguments: "1" } },
    { id: "b" },
    { function: { arguments: "2" } },
  ];
  const events = await readText(...calls.map((call) => sse(delta({ tool_calls: [call] }))), STOP);
  expect(events.slice(0, 4).map(({ index }) => index)).toEqual([0, 0, 1, 1]);
});

test.each([
  ["no finish reason", `${sse(delta({ content: "a" }))}data: [DONE]\n\n`],
  ["nothing at all", ""],
  ["a web page", "<html>engine-secret</html>"],
  ["broken JSON", 'data: {"engine-secret\n\n'],
  ["the wrong types", sse({ choices: [{ delta: { content: { a: "engine-secret" } } }] })],
  ["an abort", sse(delta({}, "abort"))],
  ["an error", `${sse({ error: { message: "engine-secret", code: 500 } })}${STOP}`],
  ["SGLang's flat error", `${sse({ object: "error", message: "engine-secret" })}${STOP}`],
])("a reply with %s is an error in our own words", async (_, text) => {
  await expect(readText(text)).rejects.toMatchObject({
    code: "engine_failed",
    message: expect.not.stringContaining("secret"),
  });
});

test.each([
  ["tokens", sse(delta({ content: "a" })), 100],
  ["comments", ": ping\n\n", 100],
  ["one line", "x".repeat(65_536), 100_000],
])("endless %s end in an error", async (_, text, maxOutputTokens) => {
  function* forever() {
    for (;;) yield Buffer.from(text);
  }
  await expect(read(forever(), maxOutputTokens)).rejects.toThrow(
    /past the output limit|does not end/,
  );
});

test("chunks that look like the first are read exactly as they would be alone", async () => {
  const pieces = [
    '"a"',
    '"\\"}"',
    "null",
    '"b","reasoning":"r"',
    '"c"},"finish_reason":"stop","x":{"y":"d"',
  ];
  const forms = [
    (piece) => `{"choices":[{"delta":{"content":${piece}}}]}`,
    (piece) => `{"x":{"content":${piece}},"choices":[{"delta":{"content":"fixed"}}]}`,
    (piece) => `{"x":{"content":${piece}},"choices":[{"delta":{"c\\u006fntent":"fixed"}}]}`,
    (piece) => `{"choices":[{"delta":{"content":${piece},"content":"last"}}]}`,
  ];
  for (const form of forms) {
    const frames = pieces.map((piece) => `data: ${form(piece)}\n\n`);
    const alone = await Promise.all(frames.map((frame) => readText(frame, STOP)));
    const together = await readText(...frames, STOP);
    // Only this count depends on the chunks before.
    const outputs = together.slice(0, -1).map(({ silentTokens: _, ...output }) => output);
    expect(outputs).toEqual(alone.flatMap((events) => events.slice(0, -1)));
  }
});

test("runs of text, reasoning and arguments are read as if each chunk were parsed whole", async () => {
  const calling = (index, fields) => `{"delta":{"tool_calls":[{"index":${index},${fields}}]}}`;
  const form = fc.constantFrom(
    (piece) => `{"delta":{"content":${piece},"reasoning_content":null}}`,
    (piece) => `{"delta":{"content":null,"reasoning_content":${piece}}}`,
    (piece) => `{"delta":{"reasoning":${piece}},"x":"reasoning"}`,
    (piece) => `{"delta":{"reasoning":${piece},"reasoning_content":${piece}}}`,
    (piece) => `{"delta":{"reasoning":${piece},"content":"fixed"}}`,
    (piece) => `{"x":{"reasoning":${piece}},"delta":{"reasoning":"fixed"}}`,
    (piece) => `{"delta":{"reasoning":${piece},"re\\u0061soning":"fixed"}}`,
    (piece) => `{"text":${piece}}`,
    (piece) => calling(0, `"function":{"arguments":${piece}}`),
    (piece) => calling(1, `"id":"b","function":{"name":"arguments","arguments":${piece}}`),
    (piece) => calling(2, `"function":{"arguments":{"arguments":${piece}}}`),
  );
  const piece = fc.constantFrom('"a"', '""', '" "', '"{}"', '"\\"é"', "null", '"b","content":"c"');
  const run = fc.tuple(form, fc.array(piece, { maxLength: 6 }));
  const property = fc.asyncProperty(fc.array(run), fc.boolean(), async (runs, isCounted) => {
    const choices = runs.flatMap(([choiceWith, pieces]) => pieces.map(choiceWith));
    const readWith = (idAt) => {
      const frames = choices.map((choice, at) => {
        const counts = isCounted ? `{"prompt_tokens":9,"completion_tokens":${at}}` : null;
        return `data: {"id":${idAt(at)},"choices":[${choice}],"usage":${counts}}\n\n`;
      });
      return readText(...frames, STOP);
    };
    // No two chunks have one form if their ids differ.
    expect(await readWith(() => 0)).toEqual(await readWith((at) => at));
  });
  await fc.assert(property, { numRuns: 300 });
});

const timingsAt = (predicted_n) => ({ cache_n: 4, prompt_n: 5, prompt_ms: 1.5e-3, predicted_n });

test.each([
  [
    { usage: { prompt_tokens: 9, completion_tokens: 2, reasoning_tokens: 1 } },
    { reasoningTokens: 1 },
  ],
  [{ timings: timingsAt(2) }, { cachedTokens: 4 }],
  [
    { usage: { prompt_tokens: 9, completion_tokens: 2 }, timings: timingsAt(2) },
    { cachedTokens: 4 },
  ],
])("the counts in %j are read", async (counts, more) => {
  const [finish] = await readText(sse({ ...delta({}, "stop"), ...counts }));
  expect(finish.usage).toEqual({ promptTokens: 9, outputTokens: 2, ...more });
});

test.each([
  (count) => ({
    usage: { prompt_tokens: 9, completion_tokens: count, more: { a: null } },
    b: null,
  }),
  (count) => ({ timings: timingsAt(count) }),
])("running counts change no text, hide no error, and the last stand", async (countsAt) => {
  const texts = ["a", '"},"usage":{"prompt_tokens":1}', "", ...Array(9).fill("é")];
  const frames = texts.map((content, at) => sse({ ...delta({ content }), ...countsAt(at + 1) }));
  const events = await readText(...frames, STOP);
  expect(events.map(({ text }) => text).join("")).toBe(texts.join(""));
  expect(events.at(-1).usage).toMatchObject({ promptTokens: 9, outputTokens: texts.length });

  const { usage, timings, ...rest } = countsAt(13);
  const failed = sse({ ...delta({ content: "a" }), usage, timings, error: { code: 500 }, ...rest });
  await expect(readText(...frames, failed, STOP)).rejects.toMatchObject({ code: "engine_failed" });
});
