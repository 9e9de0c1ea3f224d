import { isJsonObject, parseJson } from "../../proto/support/json.ts";
import { unsupported } from "../core/errors.ts";
import type { ChatInput, Tool, ToolChoice } from "../core/request.ts";
import { invalid } from "./fields.ts";
import type { Omissions } from "./omissions.ts";

/** Far past what any provider takes. A namespace's name is repeated for each of its tools. */
export const MAX_NAME_LENGTH = 1024;
/** Deferred tools included. `limits.maxTools` bounds those that are offered. */
const MAX_DEFINITIONS = 8192;
const MAX_LOOKS = 256;

/** A tool as its client knows it. An engine knows only functions, each with one flat name. */
export interface ClientTool {
  readonly kind: "function" | "custom" | "search";
  readonly name: string;
  readonly namespace?: string;
}

export interface Definition extends Tool, ClientTool {
  /** The model is not offered it until the conversation refers to it. */
  readonly isDeferred?: boolean;
  /** Who may call it, if the client says. Only `direct` is the model itself. */
  readonly callers?: readonly string[];
}

/** A client's `tool_choice`, with flat names. */
export type WantedChoice =
  ToolChoice | { readonly mode: "auto" | "required"; readonly among: readonly string[] } | "hosted";

/** One request's tools, from wherever in it they are defined. */
export class ToolCatalog {
  /** Set where the client has no way to load a deferred tool. */
  offersDeferred = false;
  readonly #definitions = new Map<string, Definition>();
  /** In the order of their loading, so that a tool keeps its place from turn to turn. */
  readonly #loaded = new Set<string>();
  readonly #withdrawn = new Set<string>();
  readonly #omissions: Omissions;
  #lookCount = 0;

  constructor(omissions: Omissions) {
    this.#omissions = omissions;
  }

  add(definition: Definition): void {
    const name = flatNameOf(definition);
    if (name.length > MAX_NAME_LENGTH) {
      throw invalid("tools", `expected names of at most ${MAX_NAME_LENGTH} characters`);
    }
    if (this.#definitions.size >= MAX_DEFINITIONS) {
      throw invalid("tools", `expected at most ${MAX_DEFINITIONS} definitions in all`);
    }
    if (definition.callers?.includes("direct") === false) {
      this.#omissions.add("tools.allowed_callers");
      return;
    }
    this.#withdrawn.delete(name);
    const earlier = this.#definitions.get(name);
    // A call could otherwise be checked as one tool, and run as another.
    if (earlier && earlier.namespace !== definition.namespace) this.#omissions.add(`tools.${name}`);
    else this.#definitions.set(name, definition);
  }

  /** For a tool that its provider would run, or whose schema only its provider has. */
  addHosted(type: string): void {
    this.#omissions.add(`tools.${type}`);
  }

  /** For such a tool that the request is answered without. */
  skipHosted(type: string): void {
    this.#omissions.dropped.add(`tools.${type}`);
  }

  load(flatName: string): void {
    if (flatName.length <= MAX_NAME_LENGTH) this.#loaded.add(flatName);
  }

  /** The tool is not offered, unless it is loaded again later. */
  withdraw(flatName: string): void {
    this.#withdrawn.add(flatName);
    this.#loaded.delete(flatName);
  }

  /** The flat names of the tools in a namespace, or with none given of all tools. */
  namesIn(namespace?: string): string[] {
    // Each look goes through every definition.
    if (++this.#lookCount > MAX_LOOKS) {
      throw invalid("input", `expected at most ${MAX_LOOKS} changes to whole lists of tools`);
    }
    return [...this.#definitions]
      .filter(([, tool]) => namespace === undefined || tool.namespace === namespace)
      .map(([flatName]) => flatName);
  }

  /** The tools to offer, and the choice among them. */
  offer(choice: WantedChoice | undefined): Pick<ChatInput, "tools" | "toolChoice"> {
    if (choice === "hosted") {
      const reason = "forces a tool that the gateway does not run. Run it in the client";
      throw unsupported("tool_choice", reason);
    }
    if (typeof choice !== "object") return { tools: this.#offered(), toolChoice: choice };
    const named = new Set(
      "among" in choice
        ? choice.among.filter(({ length }) => length <= MAX_NAME_LENGTH)
        : [choice.name],
    );
    for (const name of named) this.load(name);
    if ("name" in choice) return { tools: this.#offered(), toolChoice: choice };
    return {
      tools: this.#offered().filter(({ name }) => named.has(name)),
      toolChoice: choice.mode,
    };
  }

  /** Only the tools that a client knows as other than plain functions. It holds no schemas. */
  clientTools(): ClientTools {
    const tools = new Map<string, ClientTool>();
    for (const [flatName, { kind, name, namespace }] of this.#definitions) {
      if (kind !== "function" || namespace) tools.set(flatName, { kind, name, namespace });
    }
    return tools;
  }

  #offered(): Tool[] {
    const names = new Set<string>();
    for (const [name, { isDeferred }] of this.#definitions) {
      if ((!isDeferred || this.offersDeferred) && !this.#withdrawn.has(name)) names.add(name);
    }
    for (const name of this.#loaded) names.add(name);
    return [...names].flatMap((name) => {
      const definition = this.#definitions.get(name);
      return definition ? [{ ...definition, name }] : [];
    });
  }
}

/** By flat name. */
export type ClientTools = ReadonlyMap<string, ClientTool>;

export function flatNameOf({ name, namespace }: Omit<ClientTool, "kind">): string {
  if (!namespace) return name;
  return namespace.endsWith("__") ? namespace + name : `${namespace}__${name}`;
}

/** Engines have no field for what else a client says of a tool, so its description takes that. */
export function describedWith(
  description: string | undefined,
  heading: string,
  detail: object | undefined,
): string | undefined {
  if (detail === undefined || Object.keys(detail).length === 0) return description;
  return `${description ?? ""}\n\n${heading}: ${JSON.stringify(detail)}`.trimStart();
}

interface CustomFields {
  readonly name: string;
  readonly description?: string;
  readonly grammar?: { readonly syntax?: string; readonly definition?: string };
}

/** A tool that takes free text becomes a function of one string. Its grammar is shown, not enforced. */
export function customTool({ name, description, grammar }: CustomFields): Definition {
  const rule = grammar?.definition
    ? ` It must match this ${grammar.syntax ?? "lark"} grammar:\n${grammar.definition}`
    : "";
  const input = { type: "string", description: `The tool's whole input, as plain text.${rule}` };
  const parameters = { type: "object", properties: { input }, required: ["input"] };
  return { kind: "custom", name, description, parameters };
}

export function customArguments(input: string): string {
  return JSON.stringify({ input });
}

/** A model that forgets the wrapping has still written the input. */
export function customInputOf(argumentsText: string): string {
  const value = parseJson(argumentsText);
  return isJsonObject(value) && typeof value.input === "string" ? value.input : argumentsText;
}
