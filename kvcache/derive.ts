let lastKey: { readonly secret: string; readonly key: KeyObject } | undefined;

/** A keyed hash of `fields`, in hex. Values derived for different purposes are unrelated. */
export function derive(secret: string, purpose: string, fields: readonly Field[]): string {
  // Nearly every call has the same secret, and preparing it is much of the cost.
  if (lastKey?.secret !== secret) lastKey = { secret, key: createSecretKey(secret, "utf8") };
  return createHmac("sha256", lastKey.key)
    .update(encodeFields([purpose, ...fields]))
    .digest("hex");
}
