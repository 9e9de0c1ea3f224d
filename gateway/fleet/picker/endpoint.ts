/** A server as a picker names it: `ip:port`. Ranks behind one URL have the same endpoint. */
export function endpointOf(url: string): string {
  const { protocol, hostname, port } = new URL(url);
  return `${hostname}:${port || (protocol === "https:" ? 443 : 80)}`;
}
