// Small requests that between them use every field, item, part and value in the SDKs' types.
import { sdkRequestShapes } from "./sdk-types.ts";

/** Stands wherever a caller could write any text. */
export const WORD = "§";

export const CONVERSATION_FIELDS = {
  "chat/completions": "messages",
  responses: "input",
  messages: "messages",
};

/** What a field gets when another is under test: a type that would not get the request refused. */
const PLAIN_TYPES = ["text", "input_text", "output_text", "function", "base64", "tool_reference"];

/** Values that the types leave open, but that have a form of their own. */
const VALUES = [
  [/^model$/, ["m"]],
  [/^logit_bias$/, [{ 5: 1 }]],
  [/^(tool_choice|function_call)\b.*\.name$/, ["weather"]],
  [/^tool_choice\b.*\.tools$/, [[{ type: "function", name: "weather" }]]],
  [/image_url(\.url)?$/, [`data:image/png;base64,${WORD}`, `https://images.example/${WORD}`]],
];

/** For each API, pairs of a path and a part of a body that sets it. */
export function sdkVariants() {
  const byApi = {};
  for (const [api, [{ fields }]] of sdkRequestShapes()) {
    const variants = Object.entries(fields).flatMap(([name, shape]) =>
      variantsOf(shape, name).map(([path, value]) => [path, { [name]: value }]),
    );
    const all = [...(byApi[api] ?? []), ...variants];
    byApi[api] = [...new Map(all.map((each) => [JSON.stringify(each[1]), each])).values()];
  }
  return byApi;
}

function variantsOf(shape, path) {
  const given = VALUES.find(([pattern]) => pattern.test(path));
  if (given && !shape.some(({ fields }) => fields)) return given[1].map((value) => [path, value]);
  return shape.flatMap((option) => {
    if (option.items) return variantsOf(option.items, path).map(([at, item]) => [at, [item]]);
    if (!option.fields) return [[path, plainOf([option], path)]];
    const plain = plainOf([option], path);
    const changed = Object.entries(option.fields).flatMap(([name, field]) =>
      variantsOf(field, `${path}.${name}`).map(([at, value]) => [at, { ...plain, [name]: value }]),
    );
    return [[path, plain], ...changed];
  });
}

function plainOf(shape, path) {
  const typeOf = ({ fields }) => fields?.type?.[0]?.literal;
  const option =
    shape.find(({ scalar, literal }) => scalar || literal === "user") ??
    PLAIN_TYPES.map((type) => shape.find((each) => typeOf(each) === type)).find(Boolean) ??
    shape[0];
  const given = VALUES.find(([pattern]) => pattern.test(path));
  if (given && !option.fields) return given[1][0];
  if (option.items) return option.items.length > 0 ? [plainOf(option.items, path)] : [];
  if (option.scalar) return { string: WORD, number: 1, object: { note: WORD } }[option.scalar];
  if (!option.fields) return option.literal;
  const required = option.required.filter((name) => option.fields[name].length > 0);
  return Object.fromEntries(
    required.map((name) => [name, plainOf(option.fields[name], `${path}.${name}`)]),
  );
}

/** A request that has what a variant may refer to. */
export function plainBody(api) {
  const weather = { name: "weather" };
  const turn = [{ role: "user", content: WORD }];
  return {
    "chat/completions": { messages: turn, tools: [{ type: "function", function: weather }] },
    completions: { prompt: WORD },
    responses: { input: turn, tools: [{ type: "function", ...weather }] },
    messages: { messages: turn, tools: [weather] },
  }[api];
}

/** Lists of messages and tools are joined. Any other field is replaced. */
export function merged(body, part) {
  const entries = Object.entries(part).map(([name, value]) => {
    const isJoined = ["messages", "input", "tools"].includes(name) && Array.isArray(value);
    return [name, isJoined && Array.isArray(body[name]) ? [...body[name], ...value] : value];
  });
  return { ...body, ...Object.fromEntries(entries) };
}
