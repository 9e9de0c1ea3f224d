import { InputError } from "../../proto/input/input-error.ts";
import { serverRootOf } from "../../proto/input/server-url.ts";
import type { Target } from "./burst.ts";
import { BARE_PROXY, DIRECT, GATEWAY, SALTED_GATEWAY, UNFILLED_GATEWAY } from "./figures.ts";
import { usageOf } from "./process-usage.ts";

export interface PeerFlags {
  readonly peer?: readonly string[];
  readonly peerHeader?: readonly string[];
  readonly peerPid?: readonly string[];
  readonly mockPort?: number;
}

interface Peer {
  readonly url: string;
  readonly headers: Record<string, string>;
  pid?: number;
}

/** The other gateways that the operator has started in front of the mock's port. */
export function peersOf(flags: PeerFlags): Target[] {
  const peers = new Map<string, Peer>();
  const peerNamed = (flag: string, name: string): Peer => {
    const peer = peers.get(name);
    if (peer === undefined) throw new InputError(`${flag}: no --peer is called ${name}`);
    return peer;
  };

  for (const text of flags.peer ?? []) {
    const [, name = "", address = ""] = /^([\w.-]+)=(.+)$/.exec(text) ?? [];
    const url = serverRootOf(address);
    if (url === undefined) throw new InputError("--peer: expected name=http://host:port");
    if (
      [DIRECT, BARE_PROXY, GATEWAY, SALTED_GATEWAY, UNFILLED_GATEWAY, ...peers.keys()].includes(
        name,
      )
    ) {
      throw new InputError(`--peer: the name ${name} is taken`);
    }
    peers.set(name, { url, headers: {} });
  }
  for (const text of flags.peerHeader ?? []) {
    const [, name, header = "", value = ""] = /^([\w.-]+)=([\w-]+):\s*(.*)$/.exec(text) ?? [];
    if (name === undefined) throw new InputError("--peer-header: expected name=Header: value");
    peerNamed("--peer-header", name).headers[header.toLowerCase()] = value;
  }
  for (const text of flags.peerPid ?? []) {
    const [, name, pid] = /^([\w.-]+)=(\d+)$/.exec(text) ?? [];
    if (name === undefined) throw new InputError("--peer-pid: expected name=pid");
    peerNamed("--peer-pid", name).pid = measurable(Number(pid));
  }
  if (peers.size > 0 && flags.mockPort === undefined) {
    throw new InputError("--peer needs --mock-port, the port that the peer forwards to");
  }
  return Array.from(peers, ([name, { url, headers, pid }]) => ({
    name,
    url,
    pid,
    headerSets: [headers],
  }));
}

function measurable(pid: number): number {
  try {
    usageOf(pid);
    return pid;
  } catch {
    throw new InputError(`--peer-pid: there is no process ${pid}`);
  }
}
