import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../../proto/input/input-error.ts";
import { serverRootOf } from "../../proto/input/server-url.ts";
import { fire, type Target } from "./burst.ts";
import { singleRequest } from "./conversations.ts";
import { OWN_TARGETS } from "./names.ts";
import { usageOf } from "./process-usage.ts";
import { BROKEN } from "./reply-check.ts";
import { MAX_REPLY_TOKENS } from "./workload.ts";

const READY_TIMEOUT_MS = 30_000;
const READY_POLL_MS = 200;
/** How a gateway refuses while it knows of no engine. */
const UNREADY_STATUS = /^(404|5\d\d)/;

export interface PeerFlags {
  readonly peer?: readonly string[];
  readonly peerHeader?: readonly string[];
  readonly peerPid?: readonly string[];
  readonly checkout?: readonly string[];
  readonly mockPort?: number;
}

export interface Checkout {
  readonly name: string;
  readonly cli: string;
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
    refuseIfTaken("--peer", name, [...peers.keys()]);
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

/** Other builds of kvfence, which are measured on the plugin's path. */
export function checkoutsOf(flags: PeerFlags, peers: readonly Target[]): Checkout[] {
  const checkouts: Checkout[] = [];
  for (const text of flags.checkout ?? []) {
    const [, name, folder = ""] = /^([\w.-]+)=(.+)$/.exec(text) ?? [];
    if (name === undefined) throw new InputError("--checkout: expected name=folder");
    refuseIfTaken(
      "--checkout",
      name,
      [...peers, ...checkouts].map((other) => other.name),
    );
    const cli = resolve(folder, "dist", "cli.js");
    if (!existsSync(cli)) throw new InputError(`--checkout: there is no ${cli}; build it first`);
    checkouts.push({ name, cli });
  }
  return checkouts;
}

/** A peer may take a while to find the mock. One that never does is measured, and fails. */
export async function awaitPeer(peer: Target): Promise<void> {
  const script = singleRequest({ sizeKb: 1, isStreamed: false, maxTokens: MAX_REPLY_TOKENS });
  const exchange = { script, isStreamed: false, replyText: "" };
  const once = { connections: 1, conversationCount: 1, maxSeconds: READY_TIMEOUT_MS / 1000 };
  const endMs = performance.now() + READY_TIMEOUT_MS;
  while (performance.now() < endMs) {
    const { failures } = await fire(peer, exchange, once);
    if (!Object.keys(failures).some((each) => each === BROKEN || UNREADY_STATUS.test(each))) return;
    await sleep(READY_POLL_MS);
  }
}

function refuseIfTaken(flag: string, name: string, others: readonly string[]): void {
  if ([...OWN_TARGETS, ...others].includes(name)) {
    throw new InputError(`${flag}: the name ${name} is taken`);
  }
}

function measurable(pid: number): number {
  try {
    usageOf(pid);
    return pid;
  } catch {
    throw new InputError(`--peer-pid: there is no process ${pid}`);
  }
}
