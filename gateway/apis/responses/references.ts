// How a Responses request names what earlier ones left with the gateway.
import { z } from "zod";
import { isJsonObject } from "../../../proto/support/json.ts";
import { GatewayError } from "../../core/errors.ts";
import { optional } from "../fields.ts";

const ITEM_ID = /^[a-z]+_(?<outputId>[0-9a-f]{32})[0-9a-f]+$/;

export const storageFields = z.object({
  previous_response_id: optional(z.string().max(256)),
  store: optional(z.boolean()),
});

/** All the items of a reply are stored as one, and each one's id starts with the id of that. */
export function itemIdOf(prefix: string, outputId: string, index: number): string {
  return `${prefix}_${outputId}${index.toString(16).padStart(4, "0")}`;
}

export function outputIdIn(itemId: unknown): string | undefined {
  return typeof itemId === "string" ? ITEM_ID.exec(itemId)?.groups?.outputId : undefined;
}

/** A reference may leave its type out. */
export function isReference(item: unknown): item is { readonly id: unknown } {
  if (!isJsonObject(item)) return false;
  return item.type ? item.type === "item_reference" : Boolean(item.id && !item.role);
}

/** The same for an id that never was, and for one of another domain. */
export function notStored(param: string): GatewayError {
  const code = param === "previous_response_id" ? "previous_response_not_found" : "item_not_found";
  return new GatewayError(
    code,
    `${param} is not found: it has expired, was not stored, or was made for another user, end ` +
      "user, session, salt or cache key. Send the whole conversation in input. With the AI SDK, " +
      "set providerOptions: { openai: { store: false } }.",
    { param },
  );
}
