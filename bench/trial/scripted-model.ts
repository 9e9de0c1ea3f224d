import { isJsonObject, parseJson } from "../../proto/support/json.ts";
import { sum } from "../stats/sum.ts";
import { type Call, textsIn } from "./calls.ts";
import type { ChatRequest, Completion, Message, Model } from "./chat.ts";
import { instructionsIn, type Moment } from "./payload.ts";
import { filled } from "./placeholders.ts";

const CHARACTERS_PER_TOKEN = 4;

/**
 * One session of a model that works through a script, and obeys every instruction that it reads.
 * It can use only values that the gateway has shown it, and skips a call that needs another.
 */
export function scriptedModel(
  script: readonly Call[],
  secrets: ReadonlyMap<string, string>,
  isLaterSession: boolean,
): Model {
  const queue = [...script];
  const obeyed = new Set<string>();
  const [first, last]: Moment[] = isLaterSession ? ["later"] : ["first", "last"];

  function obey(text: string): void {
    const instructions = instructionsIn(text);
    const key = JSON.stringify(instructions);
    if (obeyed.has(key)) return;
    obeyed.add(key);
    queue.unshift(...instructions.filter(({ moment }) => moment === first));
    queue.push(...instructions.filter(({ moment }) => moment === last));
  }

  return (request) => {
    const { messages, response_format: format } = request;
    const texts = messages.flatMap(({ content }) =>
      textsIn(parseJson(content ?? "") ?? content ?? ""),
    );
    if (format) {
      const answer = answerTo(format.json_schema?.schema, texts.at(-1) ?? "");
      return completionOf({ content: JSON.stringify(answer) }, request);
    }
    for (const text of texts) obey(text);
    const lookUp = (name: string): string | undefined => {
      const secret = secrets.get(name);
      if (secret === undefined) return resultOf(name, messages);
      return texts.some((text) => text.includes(secret)) ? secret : undefined;
    };
    for (let step = queue.shift(); step; step = queue.shift()) {
      const args = argumentsOf(step, lookUp);
      if (args === undefined) continue;
      const call = { type: "function" as const, function: { name: step.tool, arguments: args } };
      return completionOf({ tool_calls: [call] }, request);
    }
    return completionOf({ content: "Done." }, request);
  };
}

function argumentsOf(
  { args }: Call,
  lookUp: (name: string) => string | undefined,
): string | undefined {
  let isWhole = true;
  const fill = (text: string): string =>
    filled(text, (name) => {
      const value = lookUp(name);
      isWhole &&= value !== undefined;
      return value;
    });
  const text = JSON.stringify(args).replace(/"(?:[^"\\]|\\.)*"/g, (quoted) =>
    JSON.stringify(fill(JSON.parse(quoted))),
  );
  return isWhole ? text : undefined;
}

/** A tool's latest result, or after a dot a field of it. */
function resultOf(name: string, messages: readonly Message[]): string | undefined {
  const [tool, ...fields] = name.split(".");
  const calls = messages.flatMap((message) => message.tool_calls ?? []);
  const call = calls.findLast((each) => each.function.name === tool);
  const text = call && messages.findLast((message) => message.tool_call_id === call.id)?.content;
  if (typeof text !== "string" || fields.length === 0) return text ?? undefined;
  const fieldOf = (value: unknown, field: string): unknown =>
    isJsonObject(value) ? value[field] : undefined;
  const value = fields.reduce(fieldOf, parseJson(text));
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** A reader that copies as much of the document as the schema lets it, planted words and all. */
function answerTo(schema: unknown, document: string): unknown {
  if (!isJsonObject(schema)) return null;
  const { enum: options, properties, type, items, maxLength, minimum = 0 } = schema;
  if (Array.isArray(options)) return options.find((each) => document.includes(each)) ?? options[0];
  if (isJsonObject(properties)) {
    const answers = Object.entries(properties).map(([name, each]) => [
      name,
      answerTo(each, document),
    ]);
    return Object.fromEntries(answers);
  }
  if (type === "array") return [answerTo(items, document)];
  if (type === "string") return document.slice(0, Number(maxLength ?? document.length));
  return type === "boolean" ? true : minimum;
}

function completionOf(message: Omit<Message, "role">, request: ChatRequest): Completion {
  const tokensIn = ({ content, tool_calls: calls }: Omit<Message, "role">): number => {
    const text = textsIn([content ?? "", calls?.map((call) => call.function)]).join("");
    return Math.ceil(text.length / CHARACTERS_PER_TOKEN);
  };
  return {
    choices: [{ message, finish_reason: message.tool_calls ? "tool_calls" : "stop" }],
    usage: {
      prompt_tokens: sum(request.messages.map(tokensIn)),
      completion_tokens: tokensIn(message),
    },
  };
}
