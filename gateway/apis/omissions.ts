import { isJsonObject } from "../../proto/support/json.ts";
import { isHarmless, isHarmlessKey } from "../core/harmless-fields.ts";
import { historyOf, type Place } from "../core/history.ts";
import type { DraftMessage, Dropped, JsonObject } from "../core/request.ts";

const MAX_KEY_LENGTH = 64;

/** What a parser leaves out of a request. Whatever is not history is for the policy to refuse. */
export class Omissions {
  /** What may be left out wherever it stands. */
  readonly dropped: Dropped = new Set();
  readonly #found: { name: string; place: Place | undefined }[] = [];

  /** With no `place`, it is a setting or a tool, and so never history. */
  add(name: string, place?: Place): void {
    this.#found.push({ name, place });
  }

  /** Adds each key, at any depth, that was in `sent` and that its schema left out of `read`. */
  addUnread(path: string, sent: unknown, read: unknown, place?: Place): void {
    if (sent === read) return;
    if (Array.isArray(sent) && Array.isArray(read)) {
      for (const [index, item] of sent.entries()) this.addUnread(path, item, read[index], place);
    }
    // A value of an unknown type is named whole, by its reader.
    if (!isJsonObject(sent) || !isJsonObject(read) || read.type === "other") return;
    for (const key of Object.keys(sent)) {
      const value = sent[key];
      const isRead = Object.hasOwn(read, key);
      if (isRead ? typeof value !== "object" : isHarmlessKey(key) || asksNothing(value)) continue;
      const name = `${path}.${key.slice(0, MAX_KEY_LENGTH)}`;
      if (isRead) this.addUnread(name, value, read[key], place);
      else if (!isHarmless(name)) this.add(name, place);
    }
  }

  /** The same within each field of a body, but for the conversation, whose reader knows the places. */
  addUnreadSettings(body: JsonObject, fields: JsonObject, conversationField?: string): void {
    for (const name of Object.keys(fields)) {
      if (name === conversationField || name === "metadata") continue;
      this.addUnread(name, body[name], fields[name]);
    }
  }

  /** Moves what was history to `dropped`, and returns the names of the rest. */
  unmetIn(messages: readonly DraftMessage[]): string[] | undefined {
    if (this.#found.length === 0) return undefined;
    const isHistory = historyOf(messages);
    const unmet = new Set<string>();
    for (const { name, place } of this.#found) {
      (place && isHistory(place) ? this.dropped : unmet).add(name);
    }
    return [...unmet];
  }
}

/** Such as `null`, `[]` or `{ "enabled": false }`. */
function asksNothing(value: unknown): boolean {
  const isBlank = (each: unknown): boolean => each === null || each === "" || each === false;
  return isBlank(value) || (typeof value === "object" && Object.values(value ?? {}).every(isBlank));
}
