import { Ajv2020, type ValidateFunction } from "ajv/dist/2020.js";
import formats from "ajv-formats";
import { isJsonObject } from "../../../proto/support/json.ts";
import type { JsonObject } from "../../core/request.ts";
import { type Position, rewriteSchema, without } from "../../core/schema-walk.ts";
import { parseStrictly } from "../../core/strict-json.ts";

/** The validated object, written afresh, or the rule that the text broke. */
export type Verdict = { readonly json: string } | { readonly rule: string };

/** These would change how the schema is compiled, or admit names that it does not declare. */
const DROPPED = new Set(["$schema", "$id", "id", "$async", "unevaluatedProperties"]);

/** Patterns written for Python often have escapes, such as `\-`, that Unicode mode refuses. */
function compilePattern(pattern: string, flags: string): RegExp {
  let compiled: RegExp;
  try {
    compiled = new RegExp(pattern, flags);
  } catch {
    compiled = new RegExp(pattern);
  }
  // V8 compiles a pattern at its first use. This makes a costly one fail before any engine works.
  compiled.test("");
  return compiled;
}

/** Judges a reader's output against one schema. It can be slow, so it runs only in its own process. */
export class Validator {
  readonly #declaredNames = new Set<string>();
  readonly #validate: ValidateFunction;

  /** Throws if the schema cannot be compiled. No remote reference is ever fetched. */
  constructor(schema: JsonObject) {
    // An instance for each schema, so that one caller's can never be found through another's.
    const ajv = new Ajv2020({
      meta: false,
      validateSchema: false,
      strict: false,
      strictNumbers: true,
      ownProperties: true,
      logger: false,
      code: { regExp: Object.assign(compilePattern, { code: "compilePattern" }) },
    });
    formats.default(ajv);
    this.#validate = ajv.compile(rewriteSchema(schema, (node, at) => this.#closed(node, at)));
  }

  judge(text: string, maxStringLength: number | undefined): Verdict {
    const parsed = parseStrictly(text);
    if (parsed.fault) return { rule: parsed.fault === "syntax" ? "not_json" : parsed.fault };
    if (!isJsonObject(parsed.value)) return { rule: "not_an_object" };
    const rule = this.#faultIn(parsed.value, maxStringLength ?? Number.POSITIVE_INFINITY);
    if (rule !== undefined) return { rule };
    if (this.#validate(parsed.value)) return { json: JSON.stringify(parsed.value) };

    // Only the keyword is taken: the rest of an error quotes the output.
    const keyword = this.#validate.errors?.at(-1)?.keyword ?? "type";
    const isUndeclared = /^(additional|unevaluated)Properties$/.test(keyword);
    return { rule: isUndeclared ? "undeclared_property" : `schema_${keyword.replace(" ", "_")}` };
  }

  /** The schema in the 2020-12 dialect, with no room for a property that it does not name. */
  #closed(node: JsonObject, position: Position): JsonObject {
    const closed: Record<string, unknown> = { ...without(node, DROPPED) };
    if (isJsonObject(node.properties)) {
      for (const name of Object.keys(node.properties)) this.#declaredNames.add(name);
    }
    if (node.additionalProperties !== false) delete closed.additionalProperties;
    if (Array.isArray(node.items)) {
      closed.prefixItems = node.items;
      closed.items = node.additionalItems;
    }
    if (position === "value") closed.unevaluatedProperties = false;
    return closed;
  }

  /** Also reaches the values that a schema leaves open, such as the items of an untyped list. */
  #faultIn(value: unknown, maxStringLength: number): string | undefined {
    if (typeof value === "string") {
      const isTooLong = value.length > maxStringLength && [...value].length > maxStringLength;
      return isTooLong ? "string_too_long" : undefined;
    }
    if (typeof value !== "object" || value === null) return undefined;
    if (isJsonObject(value) && Object.keys(value).some((name) => !this.#declaredNames.has(name))) {
      return "undeclared_property";
    }
    for (const child of Object.values(value)) {
      const fault = this.#faultIn(child, maxStringLength);
      if (fault !== undefined) return fault;
    }
    return undefined;
  }
}
