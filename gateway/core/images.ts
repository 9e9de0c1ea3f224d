import type { Place } from "./history.ts";
import type { ChatInput, ContentPart, Message } from "./request.ts";

type Image = Extract<ContentPart, { kind: "image" }>;

/** About what a large image takes in common models. Its encoded length says nothing of that. */
export const TOKENS_PER_IMAGE = 1600;

/** Stands in for something that the model cannot be given, so that it can say so. */
export function omissionNote(what: string): ContentPart {
  return { kind: "text", text: `[${what} was left out here, since this model cannot read it.]` };
}

/** Text parts are joined, so that they mean exactly what the same text means as a string. */
export function joinParts(parts: readonly ContentPart[]): Message["content"] {
  return parts.every((part) => part.kind === "text")
    ? parts.map(({ text }) => text).join("")
    : parts;
}

export function imagesIn({ messages }: ChatInput): Image[] {
  return messages.flatMap(({ content }) =>
    typeof content === "string" ? [] : content.filter((part) => part.kind === "image"),
  );
}

export function withoutImages(
  input: ChatInput,
  keeps: (image: Image, place: Place) => boolean = () => false,
): ChatInput {
  const messages = input.messages.map((message, index) => {
    if (typeof message.content === "string") return message;
    const place = { role: message.relayedFrom === "tool" ? "tool" : message.role, index };
    const parts = message.content.map((part) =>
      part.kind === "text" || keeps(part, place) ? part : omissionNote("An image"),
    );
    return { ...message, content: joinParts(parts) };
  });
  return { ...input, messages };
}

/** Few templates write images in a tool's result, so those go in a user turn after the results. */
export function withResultImagesMoved(messages: readonly Message[]): readonly Message[] {
  const moved: Message[] = [];
  let images: ContentPart[] = [];
  for (const [index, message] of messages.entries()) {
    if (message.role === "tool" && typeof message.content !== "string") {
      images.push(...message.content.filter((part) => part.kind === "image"));
      const texts = message.content.map((part) =>
        part.kind === "text" ? part.text : "[An image, shown in the next message.]",
      );
      moved.push({ ...message, content: texts.join("") });
    } else if (message.role === "user" && images.length > 0) {
      const { content } = message;
      const own =
        typeof content === "string" ? [{ kind: "text", text: content } as const] : content;
      moved.push({ ...message, content: [...images, ...own] });
      images = [];
    } else {
      moved.push(message);
    }
    const nextRole = messages[index + 1]?.role;
    if (images.length > 0 && nextRole !== "tool" && nextRole !== "user") {
      moved.push({ role: "user", content: images });
      images = [];
    }
  }
  return moved;
}
