// Clients send reasoning back only if it came with an opaque field, and some send only that field.
// Ours holds the text itself, which the client has seen anyway, so nothing has to be stored.

const PREFIX = "kvfence1.";

export function opaqueReasoning(text: string): string {
  return PREFIX + Buffer.from(text).toString("base64url");
}

/** Another provider's field cannot be read, and gives nothing. */
export function replayedReasoning(visible: string, opaque: string | undefined): string {
  if (visible !== "" || !opaque?.startsWith(PREFIX)) return visible;
  return Buffer.from(opaque.slice(PREFIX.length), "base64url").toString();
}
