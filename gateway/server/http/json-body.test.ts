import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { isJsonObject } from "../../../proto/support/json.ts";
import { mutatedJson } from "../../../testing/mutations.ts";
import { SLOW } from "../../../testing/slow.ts";
import { CLIENT_APIS } from "../../apis/routes.ts";
import { GatewayError } from "../../core/errors.ts";
import { MIN_SPAN_BYTES, outlineOf } from "../../core/json-outline.ts";
import { RawText } from "../../core/raw-text.ts";
import { withImageIds } from "../../engines/http/modes/salt/salt.ts";
import { encodePrompt, withFields } from "../../engines/http/wire/request/request-body.ts";
import { fitToTemplate, NO_RULES } from "../../engines/http/wire/request/template-rules.ts";
import { trailOf } from "../../fleet/routing/trail.ts";
import { PublicPrompts } from "../../isolation/public-prompts.ts";
import { parseBody } from "./json-body.ts";
import { checkJsonBounds } from "./json-bounds.ts";

const LIMITS = limitsSchema.parse({});
const ENTRY = { engine: "vllm", upstreamModel: "m" };
const SEED = Number(process.env.KVFENCE_FUZZ_SEED ?? 1);
const RUNS = Number(process.env.KVFENCE_FUZZ_RUNS ?? 250);
const FILLER = "word ".repeat(MIN_SPAN_BYTES);
const LONG = FILLER.slice(0, MIN_SPAN_BYTES);
const utf8 = new TextDecoder("utf-8", { fatal: true });

// Each "$" is replaced by a string of the test's own spelling, and each "#" by a very long number.
const text = (type = "text") => ({ type, text: "$" });
const chatImage = { type: "image_url", image_url: { url: "$", detail: "low" } };
const imageBlock = {
  type: "image",
  source: { type: "base64", media_type: "image/png", data: "$" },
};
const inputImage = { type: "input_image", image_url: "$" };
const ARGUMENTS = "{$}";
const SCHEMA = { type: "object", description: "$", content: "$" };
const BODIES = {
  "/v1/completions": { prompt: "$", suffix: "$", messages: [{ content: "$" }] },
  "/v1/chat/completions": {
    messages: [
      { role: "system", content: "$" },
      { role: "user", content: [text(), text(), { type: "file", text: "$" }], name: "$" },
      {
        role: "assistant",
        content: "$",
        reasoning: "$",
        tool_calls: [ARGUMENTS, "$"].map((each) => ({
          id: "c",
          function: { name: "f", arguments: each },
        })),
      },
      { role: "tool", tool_call_id: "c", content: [text()], text: "$" },
      { role: "user", content: [text(), { type: "image_url", image_url: { url: "$" } }] },
      {
        role: "assistant",
        content: [chatImage],
        tool_calls: [{ id: "d", function: { name: "f", arguments: ARGUMENTS } }],
      },
      { role: "tool", tool_call_id: "d", content: [chatImage, text()] },
      { role: "user", content: "$" },
    ],
    tools: [{ type: "function", function: { name: "f", description: "$", parameters: SCHEMA } }],
    prompt: "$",
  },
  "/v1/messages": {
    system: [text(), text()],
    messages: [
      { role: "user", content: "$" },
      {
        role: "assistant",
        content: [
          { type: "thinking", thinking: "$" },
          text(),
          { type: "compaction", content: "$" },
          { type: "tool_use", id: "c", name: "f", input: { content: "$", text: "$", n: "#" } },
        ],
      },
      {
        role: "user",
        content: [
          { type: "tool_result", tool_use_id: "c", content: "$", is_error: true },
          { type: "tool_result", tool_use_id: "c", content: [text(), text()] },
          { type: "tool_result", tool_use_id: "c", content: [imageBlock] },
          imageBlock,
          { type: "search_result", title: "t", source: "s", content: [text()] },
          { type: "document", source: { type: "text", data: "$" }, text: "$" },
          text(),
        ],
      },
      { role: "system", content: "$" },
      { role: "assistant", content: "$" },
    ],
    tools: [{ name: "f", description: "$", input_schema: SCHEMA }],
  },
  "/v1/responses": {
    instructions: "$",
    input: [
      { role: "user", content: "$" },
      { type: "reasoning", summary: [text()], content: [text()] },
      { role: "assistant", content: [text("output_text"), text("output_text")] },
      { type: "function_call", call_id: "c", name: "f", arguments: ARGUMENTS },
      { type: "tool_search_call", call_id: "d", arguments: "$" },
      { type: "function_call_output", call_id: "c", output: "$" },
      { type: "function_call_output", call_id: "d", output: [text("input_text")], content: "$" },
      { type: "function_call_output", call_id: "d", output: [inputImage] },
      { role: "user", content: [inputImage, text("input_text")] },
      { type: "agent_message", author: "a", content: [text("input_text")] },
    ],
  },
};

/** Pieces of a string as JSON spells them. */
const SOUND = [
  ...['\\"', "\\\\", "\\/", "\\b", "\\f", "\\n", "\\r", "\\t", '\\\\\\"', "\\\\ud800", '\\":\\"'],
  ...["\\u0041", "\\u00E9", "\\u0022", "\\u005c", "\\ud83d\\ude00", "\\uDBFF\\uDFFF", "\\ud7ff"],
  ...["é", "ࠀ", "中", "😀", "\u2028", "\ufeff", "\uffff", "\x7f", " ", "!", "#", "[", "]", ":"],
  ...['\\"\\u00000', "a\\u00001", "x-anthropic-billing-header: a\\n"],
].map((piece) => Buffer.from(piece));
/** Valid JSON all the same. */
const AWKWARD = [
  "\\ud83d",
  "\\uDE00",
  "\\ude00\\ud83d",
  "\\ud83d\\u0041",
  "\\u0000",
  "\\u00000",
].map((piece) => Buffer.from(piece));
const FAULTY = [
  ...[
    "\0",
    "\x02",
    "\t",
    "\n",
    "\x1f",
    '"',
    "\\x",
    "\\'",
    "\\é",
    "\\\n",
    "\\U0041",
    "\\u12",
    "\\u00g0",
    "\\u 041",
  ],
  ...[[0x80], [0xc3], [0xc0, 0xa2], [0xe4, 0xb8], [0xed, 0xa0, 0x80], [0xf4, 0x90, 0x80, 0x80]],
].map((piece) => Buffer.from(piece));

const join = (...pieces) => Buffer.concat(pieces.map((piece) => Buffer.from(piece)));
const piecesOf = (pool) => fc.array(fc.constantFrom(...pool), { maxLength: 3 });
const anyPieces = fc.oneof({ weight: 6, arbitrary: piecesOf(SOUND) }, piecesOf(AWKWARD));
const fillers = fc
  .oneof(
    fc.nat(9),
    ...Array(3).fill(fc.integer({ min: MIN_SPAN_BYTES - 8, max: MIN_SPAN_BYTES + 9 })),
  )
  .map((length) => FILLER.slice(0, length));
const spellings = fc
  .tuple(anyPieces, fillers, anyPieces)
  .map(([start, filler, end]) => join(...start, filler, ...end));
const rarely = (arbitrary) => fc.oneof({ weight: 5, arbitrary: fc.constant(undefined) }, arbitrary);

const KEY_EDITS = [
  (key) => `"${key}":"$","${key}":`,
  (key) => `"${key}":[{"text":"$"}],"\\u00${key.charCodeAt(0).toString(16)}${key.slice(1)}":`,
  (key) => `"${key}":"$","other":`,
  (key) => `"__proto__":"$","${key}" \t:\r\n `,
  (key) => `"$":"$","${key}":`,
  (key) => `"${key}":"$"`,
];

function bodiesLike(body) {
  const valid = { model: "m", ...body };
  return fc
    .record({
      value: fc.oneof(fc.constant(valid), mutatedJson(valid)),
      texts: fc.array(spellings, { minLength: 1, maxLength: 7 }),
      keyEdits: fc.array(rarely(fc.constantFrom(...KEY_EDITS)), { maxLength: 5 }),
      firstEdited: fc.nat(40),
      fault: rarely(fc.tuple(fc.nat(), fc.nat(2), fc.constantFrom(...FAULTY))),
      opening: rarely(fc.constantFrom("\ufeff", "\ufeff\ufeff", " ")),
    })
    .map(({ value, texts, keyEdits, firstEdited, fault, opening = "" }) => {
      let keyIndex = -firstEdited;
      const json = (JSON.stringify(value) ?? "")
        .replace(/"(\w+)":/g, (same, key) => keyEdits[keyIndex++]?.(key) ?? same)
        .replaceAll('"#"', "12345678901234567890")
        .replaceAll(ARGUMENTS, () => '{\\"a\\": \\"$\\"}');
      const pieces = json
        .split("$")
        .flatMap((piece, index) => [texts[index % texts.length], piece]);
      const bytes = join(opening, ...pieces.slice(1));
      if (fault === undefined) return bytes;
      const [place, cutLength, piece] = fault;
      const at = place % (bytes.length + 1);
      return join(bytes.subarray(0, at), piece, bytes.subarray(at + cutLength));
    });
}

function plainBodyOf(bytes) {
  let text;
  let body;
  try {
    text = utf8.decode(bytes);
    body = JSON.parse(text);
  } catch {
    throw new GatewayError("invalid_json", "The body is not valid JSON in UTF-8.");
  }
  if (!isJsonObject(body))
    throw new GatewayError("invalid_json", "The body must be a JSON object.");
  checkJsonBounds(body, LIMITS);
  return { body, text };
}

function fastBodyOf(bytes, api) {
  const json = parseBody(bytes, LIMITS);
  return json.keeping?.(api.textPlaces) ?? json;
}

function sentFor({ input: given, extraFields }) {
  const input = withImageIds({ input: given, secret: "secret", domain: "domain" });
  const fitted = input.kind === "chat" ? fitToTemplate(input, NO_RULES) : input;
  const prompt = encodePrompt(ENTRY, fitted, { extraFields });
  const sent = withFields(prompt, { stream: true });
  expect(sent.toString()).toBe(`${prompt.json.subarray(0, -1)},"stream":true}`);
  return sent;
}

/** The refusal, or else what the engine reads and all that the gateway goes by. */
function outcomeOf(api, read) {
  try {
    const source = read();
    const { request, dropped } = api.parse(source.body, LIMITS, source);
    // Writing it again keeps the order of keys, and would show half of a surrogate pair.
    const engineReads = JSON.stringify(JSON.parse(utf8.decode(sentFor(request))));
    const marks = trailOf(request.input).marks.map((mark) =>
      mark.endsTurn ? mark.characters : mark,
    );
    return { engineReads, marks, dropped, request: structuredClone(request) };
  } catch (error) {
    if (!(error instanceof GatewayError)) throw error;
    return { code: error.code, message: error.message };
  }
}

function expectSameOutcome(api, bytes) {
  const plain = outcomeOf(api, () => plainBodyOf(bytes));
  expect(outcomeOf(api, () => fastBodyOf(bytes, api))).toEqual(plain);
  if (plain.code === "invalid_json") return plain;
  const { body, text } = parseBody(bytes, LIMITS);
  expect(JSON.stringify({ body, text })).toBe(JSON.stringify(plainBodyOf(bytes)));
  return plain;
}

describe.each(Object.entries(BODIES))("%s", (path, body) => {
  const api = CLIENT_APIS.get(path);

  test("a mutated body means what it does to a plain parse", { ...SLOW, timeout: 300_000 }, () => {
    let outlinedCount = 0;
    const isSame = (bytes) => {
      const { engineReads } = expectSameOutcome(api, bytes);
      if (engineReads && outlineOf(bytes).spans.length > 0) outlinedCount++;
    };
    fc.assert(fc.property(bodiesLike(body), isSame), { seed: SEED, numRuns: RUNS });
    expect(outlinedCount).toBeGreaterThan(RUNS / 10);
  });

  test("message text reaches the engine as it was spelled", () => {
    const json = JSON.stringify({ model: "m", ...body }).replaceAll("$", `\\u0041${LONG}`);
    const source = fastBodyOf(Buffer.from(json), api);
    const sent = sentFor(api.parse(source.body, LIMITS, source).request);
    expect(sent.includes(`":"\\u0041${LONG}`)).toBe(true);
  });
});

test("every kind of character is read as a parser reads it, wherever in a word it falls", () => {
  const api = CLIENT_APIS.get("/v1/completions");
  for (const piece of [...SOUND, ...AWKWARD, ...FAULTY]) {
    for (let offset = 0; offset < 8; offset++) {
      const [before, after] = [FILLER.slice(0, offset), FILLER.slice(0, 2 * offset)];
      const prompt = offset % 2 ? join(LONG, before, piece, after) : join(before, piece, LONG);
      expectSameOutcome(api, join('{"model":"m","prompt":"', prompt, '"}'));
    }
  }
});

test("a string that looks like a placeholder is not taken for one", () => {
  const bytes = Buffer.from(`{"model":"m","user":"${LONG}","prompt":"\\u00000"}`);
  const { request } = expectSameOutcome(CLIENT_APIS.get("/v1/completions"), bytes);
  expect(request.input.text).toBe("\u00000");
});

test("a history is parsed, routed and written without being decoded", () => {
  const api = CLIENT_APIS.get("/v1/chat/completions");
  const turns = ["assistant", "user"].map((role) => ({ role, content: `${LONG}\n` }));
  const messages = [{ role: "user", content: "a" }, ...turns];
  const decode = vi.spyOn(RawText.prototype, "toString");
  const source = fastBodyOf(Buffer.from(JSON.stringify({ model: "m", messages })), api);
  const { request } = api.parse(source.body, LIMITS, source);
  trailOf(request.input);
  expect(JSON.parse(sentFor(request)).messages).toEqual(messages);
  expect(decode).not.toHaveBeenCalled();
  expect(request.input.messages[1].content).toBe(`${LONG}\n`);
  expect(decode).toHaveBeenCalledOnce();
  decode.mockRestore();
});

test.each([
  ["/v1/chat/completions", { messages: [{ role: "user", content: [chatImage] }] }],
  ["/v1/messages", { messages: [{ role: "user", content: [imageBlock] }] }],
  ["/v1/responses", { input: [{ role: "user", content: [inputImage] }] }],
])(
  "on %s an image goes as it was spelled, under an id that only its content decides",
  (path, body) => {
    const api = CLIENT_APIS.get(path);
    const sentWith = (data) => {
      const json = JSON.stringify({ model: "m", ...body }).replace("$", data);
      const source = fastBodyOf(Buffer.from(json), api);
      return sentFor(api.parse(source.body, LIMITS, source).request);
    };
    const idOf = (data) => JSON.parse(sentWith(data)).messages[0].content[0].uuid;
    expect(sentWith(`${LONG}\\/`).includes(`${LONG}\\/`)).toBe(true);
    expect(idOf(`${LONG}\\/`)).toBe(idOf(`${LONG}/`));
    expect(idOf(`${LONG}a`)).not.toBe(idOf(`${LONG}b`));
  },
);

test.each([100, 50_000])(
  "a long system text is matched with a prompt of %i lines by its start alone",
  (lineCount) => {
    const api = CLIENT_APIS.get("/v1/chat/completions");
    const prompt = `${"é \n".repeat(lineCount)}end`;
    const prompts = new PublicPrompts("secret", [{ name: "p", text: prompt, tenants: ["owner"] }]);
    const matchOf = (tenant, start) => {
      const messages = [{ role: "system", content: start + FILLER.repeat(200) }];
      const source = fastBodyOf(Buffer.from(JSON.stringify({ model: "m", messages })), api);
      const { input } = api.parse(source.body, LIMITS, source).request;
      return prompts.match(tenant, prompts.comparedTextOf(tenant, input))?.name;
    };
    const decode = vi.spyOn(RawText.prototype, "toString");
    expect(matchOf("owner", prompt)).toBe("p");
    expect(matchOf("owner", prompt.slice(0, -1))).toBeUndefined();
    expect(matchOf("other", prompt)).toBeUndefined();
    expect(decode).not.toHaveBeenCalled();
    decode.mockRestore();
  },
);
