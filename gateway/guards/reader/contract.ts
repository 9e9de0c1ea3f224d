import type { ReaderRules } from "../../../proto/config/policies.ts";
import { GatewayError } from "../../core/errors.ts";
import type { ChatInput, InferenceRequest, JsonObject } from "../../core/request.ts";
import { essenceOf, rewriteSchema } from "../../core/schema-walk.ts";

const MAX_SCHEMA_CHARACTERS = 32 * 1024;
const MAX_SCHEMA_DEPTH = 32;
/** With these a model could choose property names, or a reference could leave the schema. */
const REFUSED_KEYWORDS = ["patternProperties", "$dynamicRef", "$recursiveRef"];
const OPEN_STRING_BLOCKERS = ["enum", "const", "pattern", "format"];

/** What a reader's reply must be. */
export interface Contract {
  readonly schemaText: string;
  /** Set where the schema is a required tool's. */
  readonly toolName: string | undefined;
  readonly rules: ReaderRules;
  /** The tools that an answer may steer. */
  readonly endorsedTools: readonly string[];
}

export function readerRefusal(rule: string, problem: string): GatewayError {
  return new GatewayError("reader_request_refused", `${problem} (rule: ${rule})`, { rule });
}

/** A reader's request as the engine will get it, and its contract. Throws if it has none. */
export function bindReader(
  request: InferenceRequest,
  rules: ReaderRules,
): { readonly request: InferenceRequest; readonly contract: Contract } {
  if (request.input.kind !== "chat") throw schemaRequired();
  const input = withOnlyPinnedSchema(request.input, rules);
  const schema = declaredSchemaOf(input);
  const schemaText = JSON.stringify(schema);
  checkSchema(schema, schemaText, rules);
  const essence = rules.schemas && essenceOf(schema);
  if (rules.schemas?.every((pinned) => essenceOf(pinned) !== essence)) {
    throw readerRefusal("schema_not_pinned", "This schema is not one that the policy allows.");
  }
  const endorsedTools = endorsedToolsOf(schema, rules);
  return {
    request: { ...request, input: withStringCap(input, rules), topLogprobs: undefined },
    contract: { schemaText, toolName: input.tools[0]?.name, rules, endorsedTools },
  };
}

export function endorsedToolsOf(schema: JsonObject, { endorsed }: ReaderRules): string[] {
  const essence = endorsed && essenceOf(schema);
  return (endorsed ?? [])
    .filter((entry) => essenceOf(entry.schema) === essence)
    .flatMap(({ tools }) => tools);
}

/** Some clients can only ask for "any JSON". That is a schema where the policy allows just one. */
function withOnlyPinnedSchema(input: ChatInput, { schemas = [] }: ReaderRules): ChatInput {
  const [schema, ...others] = schemas;
  if (input.responseFormat?.kind !== "json" || !schema || others.length > 0) return input;
  return { ...input, responseFormat: { kind: "schema", name: "response", schema } };
}

function declaredSchemaOf({ tools, toolChoice, responseFormat }: ChatInput): JsonObject {
  const [tool] = tools;
  if (tool === undefined) {
    if (responseFormat?.kind !== "schema") throw schemaRequired();
    return responseFormat.schema;
  }
  const isRequired = toolChoice === "required" || typeof toolChoice === "object";
  if (tools.length > 1 || !isRequired || responseFormat !== undefined) {
    throw readerRefusal(
      "no_tools",
      "A reader has no tools, except exactly one required tool in place of a response format.",
    );
  }
  return tool.parameters ?? { type: "object" };
}

function schemaRequired(): GatewayError {
  return readerRefusal(
    "schema_required",
    "A reader's request needs a JSON Schema: a json_schema response format, or one required tool.",
  );
}

function checkSchema(schema: JsonObject, text: string, { maxStringLength }: ReaderRules): void {
  if (text.length > MAX_SCHEMA_CHARACTERS || depthOf(schema) > MAX_SCHEMA_DEPTH) {
    throw readerRefusal(
      "schema_too_large",
      `A schema may have ${MAX_SCHEMA_CHARACTERS} characters and ${MAX_SCHEMA_DEPTH} levels.`,
    );
  }
  if (schema.type !== undefined && schema.type !== "object") {
    throw readerRefusal("schema_invalid", "A reader's schema must describe an object.");
  }
  rewriteSchema(schema, (node) => {
    if (node.$ref !== undefined && !(typeof node.$ref === "string" && node.$ref.startsWith("#"))) {
      throw readerRefusal("schema_remote_ref", "A $ref must point into the schema itself.");
    }
    if (isMap(node)) {
      const problem =
        "A reader's objects must name their properties. Use a list in place of a map.";
      throw readerRefusal("schema_invalid", problem);
    }
    if (typeof node.minLength === "number" && node.minLength > (maxStringLength ?? Infinity)) {
      throw readerRefusal("schema_invalid", `The policy caps strings at ${maxStringLength}.`);
    }
    const keyword = REFUSED_KEYWORDS.find((refused) => refused in node);
    if (keyword) throw readerRefusal("schema_invalid", `A reader's schema cannot use ${keyword}.`);
    return node;
  });
}

/** An object that declares no property and forbids none, so that only `{}` could ever pass. */
function isMap(node: JsonObject): boolean {
  const describesMembers = ["properties", "$ref", "allOf", "anyOf", "oneOf"].some(
    (key) => key in node,
  );
  return node.type === "object" && !describesMembers && node.additionalProperties !== false;
}

function depthOf(value: unknown): number {
  if (typeof value !== "object" || value === null) return 0;
  return 1 + Object.values(value).reduce((most, child) => Math.max(most, depthOf(child)), 0);
}

/** An engine that knows the policy's cap can keep to it, where otherwise its reply is discarded. */
function withStringCap(input: ChatInput, { maxStringLength }: ReaderRules): ChatInput {
  if (maxStringLength === undefined) return input;
  const capped = (schema: JsonObject): JsonObject =>
    rewriteSchema(schema, (node) => {
      const isOpenString =
        [node.type].flat().includes("string") && !OPEN_STRING_BLOCKERS.some((key) => key in node);
      if (!isOpenString) return node;
      const own = typeof node.maxLength === "number" ? node.maxLength : maxStringLength;
      return { ...node, maxLength: Math.min(own, maxStringLength) };
    });
  const { responseFormat: format, tools } = input;
  return {
    ...input,
    responseFormat:
      format?.kind === "schema" ? { ...format, schema: capped(format.schema) } : format,
    tools: tools.map((tool) => ({ ...tool, parameters: capped(tool.parameters ?? {}) })),
  };
}
