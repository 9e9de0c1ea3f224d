// Reads the request types of the newest OpenAI and Anthropic SDKs from their declarations.
import { resolve } from "node:path";
import { API, SymbolFlags, TypeFlags } from "typescript/sync";

const OPENAI = "node_modules/openai-types/resources";
const ANTHROPIC = "node_modules/@anthropic-ai/sdk/resources";

const SOURCES = [
  [
    "chat/completions",
    `${OPENAI}/chat/completions/completions.d.mts`,
    "ChatCompletionCreateParamsBase",
  ],
  ["completions", `${OPENAI}/completions.d.mts`, "CompletionCreateParamsBase"],
  ["responses", `${OPENAI}/responses/responses.d.mts`, "ResponseCreateParamsBase"],
  ["responses", `${OPENAI}/beta/responses/responses.d.mts`, "ResponseCreateParamsBase"],
  ["messages", `${ANTHROPIC}/messages/messages.d.mts`, "MessageCreateParamsBase"],
  ["messages", `${ANTHROPIC}/beta/messages/messages.d.mts`, "MessageCreateParamsBase"],
];

/**
 * Pairs of an API and the shape of its body. A shape is a list of alternatives, each of them
 * `{ literal }`, `{ scalar }`, `{ items }` or `{ fields, required }`.
 */
export function sdkRequestShapes() {
  const compiler = new API({ cwd: process.cwd() });
  try {
    const files = SOURCES.map(([, file]) => resolve(file));
    const program = compiler.createProgram(files, { strict: true, types: [] });
    const { checker } = program.getProject();
    const shapeOf = shapeReader(checker);
    return SOURCES.map(([api, file, name]) => {
      const module = checker.getSymbolAtLocation(program.getSourceFile(resolve(file)));
      const symbol = checker.getMemberInModuleExports(module, name);
      return [api, shapeOf(checker.getDeclaredTypeOfSymbol(symbol))];
    });
  } finally {
    compiler.close();
  }
}

function shapeReader(checker) {
  const known = new Map();

  function shapeOf(type) {
    // A type that holds itself finds its own entry empty, and so ends.
    if (!known.has(type.id)) known.set(type.id, []).set(type.id, alternativesOf(type));
    return known.get(type.id);
  }

  function alternativesOf(type) {
    const is = (flags) => (type.flags & flags) !== 0;
    if (is(TypeFlags.Null | TypeFlags.Undefined | TypeFlags.Never)) return [];
    if (is(TypeFlags.Union)) return [...new Set(type.getTypes().flatMap(shapeOf))];
    if (is(TypeFlags.StringLiteral | TypeFlags.NumberLiteral)) return [{ literal: type.value }];
    if (is(TypeFlags.BooleanLiteral)) return [{ literal: checker.typeToString(type) === "true" }];
    if (is(TypeFlags.Number)) return [{ scalar: "number" }];
    const isOpenEnum =
      is(TypeFlags.Intersection) && checker.typeToString(type).startsWith("string");
    if (is(TypeFlags.String) || isOpenEnum) return [{ scalar: "string" }];
    if (checker.isArrayType(type)) return [{ items: shapeOf(checker.getTypeArguments(type)[0]) }];
    if (is(TypeFlags.Any | TypeFlags.Unknown) || checker.getIndexInfosOfType(type).length > 0) {
      return [{ scalar: "object" }];
    }
    const symbols = checker.getPropertiesOfType(type);
    const fields = symbols.map((each) => [each.name, shapeOf(checker.getTypeOfSymbol(each))]);
    const required = symbols.filter(({ flags }) => !(flags & SymbolFlags.Optional));
    return [{ fields: Object.fromEntries(fields), required: required.map(({ name }) => name) }];
  }

  return shapeOf;
}
