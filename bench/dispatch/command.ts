import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { request } from "undici";
import { formatNumber } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { packageFile } from "../../proto/support/package-files.ts";
import { TINY_SOURCE } from "../../proto/worker/settings.ts";
import { embeddedModel, type GatewayProcess, randomKey } from "../gateway-process.ts";
import { inParallel } from "../in-parallel.ts";
import { startChildServer } from "../overhead/child-server.ts";
import { usageOf } from "../overhead/process-usage.ts";
import { Rig } from "../overhead/rig.ts";
import { median } from "../stats/quantile.ts";

const TOOL = "server__echo";

export interface DispatchFlags {
  readonly calls: number;
  readonly rounds: number;
  readonly connections: number;
  readonly bytes: number;
  readonly json?: boolean;
}

interface Target {
  readonly name: string;
  readonly url: string;
  readonly pid: number;
  readonly headers: Record<string, string>;
}

/** `kvfence bench dispatch`. Targets take turns, and each is compared within its own round. */
export async function runDispatchBench(flags: DispatchFlags): Promise<void> {
  const results = await Rig.run(async (rig) => {
    const server = rig.own(await startChildServer("#echo-server", ""));
    const relay = rig.own(await startChildServer("#bare-relay", server.url));
    const key = randomKey();
    const gateway = await startPinnedGateway(rig, server.url, key);
    const headers = { authorization: `Bearer ${key}` };
    const targets: Target[] = [
      { ...relay, name: "bare relay", headers: {} },
      { ...gateway, name: "named session", headers: { ...headers, "kvfence-session": "one" } },
      { ...gateway, name: "unnamed connection", headers },
    ];

    const rounds: number[][] = [];
    for (let round = 0; round <= flags.rounds; round++) {
      const costs = [];
      for (const target of targets) costs.push(await cpuUsPerCall(target, flags));
      // The first is the warm-up.
      if (round > 0) rounds.push(costs);
    }
    return targets.map(({ name }, at) => ({
      name,
      cpuUs: median(rounds.map((costs) => costs[at] ?? 0)),
      ratio: median(rounds.map((costs) => (costs[at] ?? 0) / (costs[0] ?? 0))),
    }));
  });
  const rows = results.map(({ name, cpuUs, ratio }) => [
    name,
    formatNumber(cpuUs),
    ratio.toFixed(2),
  ]);
  const table = formatTable([["", "CPU µs a call", "Times the relay's"], ...rows]);
  console.log(flags.json ? JSON.stringify({ schemaVersion: 1, settings: flags, results }) : table);
}

/** With a credential to redact, and a label to keep in its state folder. */
async function startPinnedGateway(rig: Rig, url: string, key: string): Promise<GatewayProcess> {
  const folder = await mkdtemp(join(tmpdir(), "kvfence-bench-"));
  rig.own({ stop: () => rm(folder, { recursive: true, force: true }) });
  const returns = { sources: ["server"], readers: ["inhouse"] };
  const headers = { authorization: `Bearer ${randomKey()}` };
  const config = {
    models: { inhouse: embeddedModel(TINY_SOURCE, {}) },
    mcpServers: { server: { url, headers, callsPerMinute: 10_000_000 } },
    mcp: { lockFile: join(folder, "tools.lock.json") },
    policies: { default: { tools: { [TOOL]: { recipient: "inhouse", accepts: "any", returns } } } },
    keys: [{ key, tenant: "bench", user: "bench" }],
  };
  const path = join(folder, "config.json");
  await writeFile(path, JSON.stringify(config));
  await promisify(execFile)(process.execPath, [packageFile("#cli"), "tools", "pin", "-c", path]);
  return rig.startGatewayWith(config);
}

async function cpuUsPerCall(target: Target, flags: DispatchFlags): Promise<number> {
  const headers: Record<string, string> = {
    ...target.headers,
    accept: "application/json, text/event-stream",
    "content-type": "application/json",
  };
  async function post(id: number, method: string, params: object): Promise<string> {
    const body = JSON.stringify({ jsonrpc: "2.0", id, method, params });
    const answer = await request(`${target.url}/mcp`, { method: "POST", headers, body });
    headers["mcp-session-id"] ??= String(answer.headers["mcp-session-id"]);
    return answer.body.text();
  }
  const clientInfo = { name: "bench", version: "1" };
  await post(0, "initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo });

  const text = "word ".repeat(flags.bytes).slice(0, flags.bytes);
  const ids = Array.from({ length: flags.calls }, (_, index) => index + 1);
  const before = usageOf(target.pid).cpuUs;
  await inParallel(ids, flags.connections, async (id) => {
    const answer = await post(id, "tools/call", { name: TOOL, arguments: { text } });
    if (!answer.includes(`"text":"${text}"`)) throw new Error(`the ${target.name} failed a call`);
  });
  return (usageOf(target.pid).cpuUs - before) / flags.calls;
}
