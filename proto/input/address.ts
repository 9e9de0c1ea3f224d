export interface Address {
  readonly host: string;
  readonly port: number;
}

export const ADDRESS_FORMS = "host:port, such as 127.0.0.1:8080 or [::1]:8080";

const MAX_PORT = 65_535;

export function parseAddress(text: string): Address | undefined {
  const match = /^(?:\[([0-9a-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text);
  const host = match?.[1] ?? match?.[2];
  const port = Number(match?.[3]);
  return host !== undefined && port <= MAX_PORT ? { host, port } : undefined;
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}
