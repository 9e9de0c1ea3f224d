import type { Place } from "./history.ts";
import { joinTexts, RawText, type Text, TextHolder } from "./raw-text.ts";
import {
  type ChatInput,
  type ContentPart,
  type DraftMessage,
  type DraftPart,
  type Message,
  partsIn,
} from "./request.ts";

type Image = Extract<ContentPart, { kind: "image" }>;

/** About what a large image takes in common models. Its encoded length says nothing of that. */
export const TOKENS_PER_IMAGE = 1600;

export function imagePart(url: Text, fields: Pick<Image, "detail" | "cacheId"> = {}): Image {
  if (url instanceof RawText) return TextHolder.of({ kind: "image", ...fields }, "url", url);
  return { kind: "image", url, ...fields };
}

/** Stands in for something that the model cannot be given, so that it can say so. */
export function omissionNote(what: string): ContentPart {
  return { kind: "text", text: `[${what} was left out here, since this model cannot read it.]` };
}

/** Text parts are joined, so that they mean exactly what the same text means as a string. */
export function joinParts(parts: readonly ContentPart[]): Message["content"];
export function joinParts(parts: readonly DraftPart[]): DraftMessage["content"];
export function joinParts(parts: readonly DraftPart[]): DraftMessage["content"] {
  if (parts.every((part) => part.kind === "text")) return joinTexts(parts.map(({ text }) => text));
  return parts.map((part) =>
    part.kind === "text" ? { kind: "text", text: `${part.text}` } : part,
  );
}

export function imagesIn({ messages }: ChatInput): Image[] {
  return messages.flatMap(
    (message) => partsIn(message)?.filter((part) => part.kind === "image") ?? [],
  );
}

export function withoutImages(
  input: ChatInput,
  keeps: (image: Image, place: Place) => boolean = () => false,
): ChatInput {
  const messages = input.messages.map((message, index) => {
    const given = partsIn(message);
    if (given === undefined) return message;
    const place = { role: message.relayedFrom === "tool" ? "tool" : message.role, index };
    const parts = given.map((part) =>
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
    const parts = partsIn(message);
    if (message.role === "tool" && parts) {
      images.push(...parts.filter((part) => part.kind === "image"));
      const texts = parts.map((part) =>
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
