import { derive, deriveOften } from "../../kvcache/derive.ts";
import type { DomainId } from "../../kvcache/domain.ts";
import { markerOf, markFirst } from "../../kvcache/marker.ts";
import { type ChatInput, hasImages, type TextInput } from "../request.ts";
import { type Plan, withEmptySystem } from "./plan.ts";
import { withMarker } from "./slots.ts";

declare const sealedBrand: unique symbol;

/** A prompt that carries its domain. An adapter sends nothing else, and only `seal` makes one. */
export interface Sealed {
  readonly input: ChatInput | TextInput;
  readonly salt: string | undefined;
  readonly [sealedBrand]: true;
}

export interface Keys {
  readonly secret: string;
  readonly domain: DomainId;
  readonly hasSalt: boolean;
}

export function seal(input: ChatInput | TextInput, plan: Plan, keys: Keys): Sealed {
  const { secret, domain, hasSalt } = keys;
  const saltOwner = plan.kind === "public" ? ["public", plan.prompt.tenant] : ["domain", domain];
  const salt = hasSalt ? deriveOften(secret, "salt", saltOwner) : undefined;
  return { input: sealInput(input, plan, keys), salt } as Sealed;
}

function sealInput(input: ChatInput | TextInput, plan: Plan, keys: Keys): ChatInput | TextInput {
  const { secret, domain, hasSalt } = keys;
  if (plan.kind === "salt") return input.kind === "chat" ? withImageIds(input, keys) : input;

  const marker = markerOf(secret, ["domain", domain]);
  if (input.kind === "text") return { kind: "text", text: markFirst(marker, input.text) };
  if (plan.kind === "first") {
    if (plan.slot === "newSystem") return withMarker(withEmptySystem(input), "systemStart", marker);
    return withMarker(input, plan.slot === "userStart" ? "userStart" : "systemStart", marker);
  }

  const { text, tenant } = plan.prompt;
  const marked = withMarker(input, "afterPublic", marker, text.length);
  // With no salt to give a tenant's prompt a partition of its own, a second marker does.
  if (hasSalt || tenant === undefined) return marked;
  return withMarker(marked, "systemStart", markerOf(secret, ["tenant", tenant]));
}

/** vLLM's media cache has no salt, and takes an image's id in place of a hash of its content. */
function withImageIds(input: ChatInput, { secret, domain }: Keys): ChatInput {
  if (!hasImages(input)) return input;
  const messages = input.messages.map((message) => {
    if (typeof message.content === "string") return message;
    const content = message.content.map((part) =>
      part.kind === "image"
        ? { ...part, cacheId: derive(secret, "image", [domain, part.detail, part.url]) }
        : part,
    );
    return { ...message, content };
  });
  return { ...input, messages };
}
