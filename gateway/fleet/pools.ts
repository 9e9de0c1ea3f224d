/** A tenant that has dedicated replicas uses those alone. Everyone else uses those with no pool. */
export function poolOf(
  tenant: string,
  replicas: readonly { readonly pool?: string }[],
): string | undefined {
  return replicas.some(({ pool }) => pool === tenant) ? tenant : undefined;
}
