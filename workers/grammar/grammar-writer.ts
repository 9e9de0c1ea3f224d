import { randomUUID } from "node:crypto";
import { CALL_FORMS } from "../tools/call-syntax.ts";
import type { Library } from "./library.ts";
import { type NumberBounds, numberRange } from "./number-range.ts";
import type { ReplyShape } from "./reply-shape.ts";
import { type OwnRules, prepareSchema } from "./schema.ts";
import { schemaRefusal } from "./schema-refusal.ts";
import { type LengthBounds, lengthMarker } from "./string-lengths.ts";

export interface Grammar {
  readonly ebnf: string;
  /** What each length marker in the grammar stands for. */
  readonly lengths: readonly LengthBounds[];
}

/** A literal, a class of characters, or a rule's name. */
const EBNF_ITEM = /"(?:[^"\\]|\\.)*"|\[(?:[^\]\\]|\\.)*\]|[A-Za-z_][\w.-]*/g;
/** Rules that the library writes alike for every schema. */
const SHARED_RULE =
  /^basic_(escape|string_sub|any|integer|number|string|boolean|null|array|object)$/;
const NEEDS_ESCAPE = String.raw`\0-\x1f\"\\`;
const ANY_CHARACTER = String.raw`[\u0000-\U0010FFFF]`;
const NO_INDENT = -1;

const literal = (text: string): string => JSON.stringify(text);

/** Writes one grammar. Each schema is converted alone, so that its `$ref`s keep their meaning. */
export class GrammarWriter implements OwnRules {
  readonly #library: Library;
  readonly #rules = new Set<string>();
  readonly #lengths: LengthBounds[] = [];
  /**
   * A schema cannot name a rule of ours, so it holds a unique constant in the rule's place. This maps
   * the literal that the library writes for that constant back to the rule's name.
   */
  readonly #standIns = new Map<string, string>();
  readonly #nonce = randomUUID();
  readonly #numberRules = new Map<string, string>();
  #schemaCount = 0;

  constructor(library: Library) {
    this.#library = library;
  }

  async write(shape: ReplyShape): Promise<Grammar> {
    const choices: string[] = [];
    if (shape.schema !== undefined) choices.push(await this.#addSchema(JSON.parse(shape.schema)));
    if (shape.tools.length > 0) choices.push(await this.#addCalls(shape));
    const ebnf = [`root ::= ${choices.join(" | ")}`, ...this.#rules, ""].join("\n");
    return { ebnf, lengths: this.#lengths };
  }

  forString(bounds: LengthBounds): string {
    let index = this.#lengths.findIndex(({ min, max }) => min === bounds.min && max === bounds.max);
    if (index < 0) index = this.#lengths.push(bounds) - 1;
    const rest = `text_${index}_rest`;
    const steps = [
      `[^${NEEDS_ESCAPE}]`,
      String.raw`"\\" [\"\\/bfnrt]`,
      literal(lengthMarker(index)),
    ];
    const choices = [literal('"'), ...steps.map((step) => `${step} ${rest}`)];
    // The lookahead lets the library judge most tokens once, as it compiles, not at every step.
    this.#rules.add(String.raw`${rest} ::= (${choices.join(" | ")}) (= [,}\]:])`);
    return this.#standIn(`text_${index}`, `${literal('"')} ${rest}`);
  }

  forNumber(bounds: NumberBounds, isInteger: boolean): string {
    const body = numberRange(bounds, isInteger);
    const name = this.#numberRules.get(body) ?? `number_${this.#numberRules.size}`;
    this.#numberRules.set(body, name);
    return this.#standIn(name, body);
  }

  #standIn(name: string, body: string): string {
    const constant = `${this.#nonce}-${name}`;
    this.#rules.add(`${name} ::= ${body}`);
    this.#standIns.set(literal(JSON.stringify(constant)), name);
    return constant;
  }

  async #addCalls({ tools, callSyntax, maxCalls }: ReplyShape): Promise<string> {
    const { open, between, close, argumentsKey } = CALL_FORMS[callSyntax];
    const calls: string[] = [];
    for (const { name, parameters } of tools) {
      const head = `{"name": ${JSON.stringify(name)}, "${argumentsKey}": `;
      const schema = { type: "object", ...JSON.parse(parameters) };
      if (schema.type !== "object") throw schemaRefusal("a tool's parameters must be an object");
      calls.push(`${literal(head)} ${await this.#addSchema(schema)} "}"`);
    }
    this.#rules.add(`call ::= ${calls.join(" | ")}`);
    const more = maxCalls > 1 ? `(${literal(between)} call){0,${maxCalls - 1}}` : "";
    return `${literal(open)} call ${more} ${literal(close)}`;
  }

  /** Returns the name of the schema's rule. */
  async #addSchema(schema: unknown): Promise<string> {
    const prefix = `schema_${this.#schemaCount++}_`;
    const prepared = JSON.stringify(prepareSchema(schema, this));
    // White space is fixed, since a small model that is offered more may write nothing else.
    const separators: [string, string] = [", ", ": "];
    const { Testings } = this.#library;
    const ebnf = await Testings._jsonSchemaToEBNF(prepared, false, NO_INDENT, separators, true);
    for (const rule of ebnf.split("\n").filter((line) => line !== "")) {
      this.#rules.add(rule.replace(EBNF_ITEM, (item) => this.#rewrite(item, prefix)));
    }
    return `${prefix}root`;
  }

  #rewrite(item: string, prefix: string): string {
    if (item.startsWith('"')) return this.#standIns.get(item) ?? item;
    // The library lets a pattern's wildcards match the quote that ends the string.
    if (item === ANY_CHARACTER) return `[^${NEEDS_ESCAPE}]`;
    if (item.startsWith("[^")) return `[^${NEEDS_ESCAPE}${item.slice(2).replace(/^-/, "\\-")}`;
    return item.startsWith("[") || SHARED_RULE.test(item) ? item : prefix + item;
  }
}
