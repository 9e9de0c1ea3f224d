import { randomBytes } from "node:crypto";
import { type ChatInput, type Message, REASONING_EFFORTS, type Tool } from "../request.ts";
import { PLAIN_SHAPE, type Shape, type Trait } from "./shapes.ts";

export const CANARY_PUBLIC_TEXT = "You are a careful assistant.";

const PUBLIC_TOOLS: readonly Tool[] = [tool(() => "registered")];

/** The shape that a trait is tested on. */
export function baseShapeOf(
  trait: Trait,
  { hasSystem, turns }: Pick<Shape, "hasSystem" | "turns">,
): Shape {
  // Tools that stay the same leave the trait alone on trial. A request's own are tested with its shape.
  const tools =
    trait === "tool_choice named" ? "private" : trait.includes("tool_") ? "public" : "none";
  return { ...PLAIN_SHAPE, hasSystem, turns, tools };
}

/**
 * A request of this shape in which everything that a caller could choose is fresh and random. The
 * two sizes also differ in how many messages and tools they have, and in how long each text is.
 */
export function canaryRequest(shape: Shape, trait: Trait | undefined, size: 1 | 2): ChatInput {
  const fresh = (): string => `c${randomBytes(4 * size).toString("hex")}`;
  const messages = withTrait(conversation(shape, size, fresh), trait, fresh);
  if (shape.hasLaterSystem) {
    // Where templates take one at all, it is next to the first or after a whole exchange.
    const at = size === 1 && shape.hasSystem ? 0 : Math.max(1, messages.length - 1);
    messages.splice(at, 0, { role: "system", content: fresh() });
  }
  if (shape.hasSystem) {
    // Some templates cut a message at this tag, and would cut a marker off with it.
    const content = `${CANARY_PUBLIC_TEXT} ${fresh()}${size === 2 ? " </think> " : " "}${fresh()}`;
    messages.unshift({
      role: "system",
      content,
      name: trait === "named messages" ? fresh() : undefined,
    });
  }
  const privateTools = Array.from({ length: size }, () => tool(fresh));
  const schemaFormat = shape.hasFormat
    ? ({
        kind: "schema",
        name: fresh(),
        description: fresh(),
        schema: objectSchema(fresh),
      } as const)
    : undefined;
  return {
    kind: "chat",
    messages,
    tools: { none: [], public: PUBLIC_TOOLS, private: privateTools }[shape.tools],
    toolChoice:
      trait === "tool_choice named"
        ? { name: privateTools[0]?.name ?? "" }
        : (["none", "required"] as const).find((choice) => trait === `tool_choice ${choice}`),
    allowsParallelToolCalls: [true, false].find(
      (allows) => trait === `parallel_tool_calls ${allows}`,
    ),
    responseFormat: trait === "json_object" ? { kind: "json" } : schemaFormat,
    reasoningEffort: REASONING_EFFORTS.find((effort) => trait === `reasoning_effort ${effort}`),
  };
}

type Fresh = () => string;

function conversation({ turns }: Shape, size: number, fresh: Fresh): Message[] {
  const say = (role: Message["role"]): Message => ({ role, content: fresh() });
  const messages = [say("user")];
  if (turns === "history") {
    for (let turn = 0; turn < size; turn++) messages.push(say("assistant"), say("user"));
  }
  if (turns === "toolResults") {
    // Mistral's templates insist on ids of nine characters.
    const call = {
      id: fresh().slice(0, 9),
      name: fresh(),
      arguments: `{"${fresh()}":"${fresh()}"}`,
    };
    messages.push({ role: "assistant", content: "", toolCalls: [call] });
    messages.push({ ...say("tool"), toolCallId: call.id });
    if (size === 2) messages.push(say("assistant"), say("user"));
  }
  return messages;
}

function withTrait(messages: Message[], trait: Trait | undefined, fresh: Fresh): Message[] {
  const reply: Message = { role: "assistant", content: fresh() };
  // A single turn stays single.
  const others = messages.length > 1 ? messages : [];
  switch (trait) {
    case "assistant first":
      return [reply, ...others];
    case "assistant last":
      return [...others, reply];
    case "no user message":
      return messages.filter(({ role }) => role !== "user");
    case "repeated role":
      return [{ role: "user", content: fresh() }, ...messages];
    case "named messages":
      return messages.map((message) => ({ ...message, name: fresh() }));
    case "earlier reasoning":
      return messages.map((message) =>
        message.role === "assistant" ? { ...message, reasoning: fresh() } : message,
      );
    default:
      return messages;
  }
}

function tool(fresh: Fresh): Tool {
  return { name: fresh(), description: fresh(), parameters: objectSchema(fresh) };
}

function objectSchema(fresh: Fresh): Record<string, unknown> {
  return { type: "object", properties: { [fresh()]: { type: "string", description: fresh() } } };
}
