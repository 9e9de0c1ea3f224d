import { accessSync, constants, existsSync, readFileSync } from "node:fs";
import { availableParallelism, totalmem } from "node:os";
import { dirname } from "node:path";
import type { Config } from "../../../proto/config/config.ts";
import { isValkeyUrl } from "../../../proto/config/schema.ts";

const MEBIBYTE = 1024 * 1024;
/** Below this, the collector and the threads for large bodies already use what is left. */
const MIN_AUTO_CORES = 3;
const MAX_AUTO_THREADS = 8;
/** A busy thread, with its own threads for keys and large bodies. */
const BYTES_PER_THREAD = 384 * MEBIBYTE;
const MEMORY_PER_BUFFERED_BYTE = 3;

export interface Machine {
  readonly coreCount: number;
  readonly memoryBytes: number;
}

/** What `cores` asks for on this machine, before any obstacle. */
export function wantedThreads({ cores, limits }: Config, machine = thisMachine): number {
  if (cores !== "auto") return cores;
  const { coreCount, memoryBytes } = machine();
  if (coreCount < MIN_AUTO_CORES) return 1;
  const spareBytes = memoryBytes - MEMORY_PER_BUFFERED_BYTE * limits.maxBufferedBytes;
  const fitting = Math.floor(Math.min(coreCount, spareBytes / BYTES_PER_THREAD));
  return Math.max(1, Math.min(fitting, MAX_AUTO_THREADS));
}

/** What keeps a gateway with this config to one thread, if anything does. */
export function obstacleOf(config: Config): string | undefined {
  if (process.platform === "win32") return "threads cannot share a port on Windows";
  if (Object.keys(config.mcpServers).length > 0) return "an MCP session lives on one thread";
  if (config.trace) return "the trace has one writer";
  if (!isValkeyUrl(config.state) && !isWritable(config.state)) {
    return "the state folder cannot be written";
  }
  return reloadableObstacleOf(config);
}

/** The same, among the settings that a reload can change. */
export function reloadableObstacleOf({ models, policies }: Config): string | undefined {
  for (const [name, { engine, lanes }] of Object.entries(models)) {
    if (engine === "embedded") return `the model ${name} is embedded`;
    if (engine === "llamacpp") return `the slots of the model ${name} are given out by one thread`;
    if (lanes.length > 0) return `the model ${name} has lanes`;
  }
  // Each thread would allow a caller as many guesses in flight as a whole gateway does.
  const padded = Object.keys(policies).find((name) => policies[name]?.padding);
  return padded && `the policy ${padded} has padding`;
}

function thisMachine(): Machine {
  return {
    coreCount: Math.min(availableParallelism(), cpuQuotaIn("/sys/fs/cgroup")),
    memoryBytes: Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY),
  };
}

/** A container's limit in cores, under cgroup v2 or v1. Node 20 does not read it. */
export function cpuQuotaIn(folder: string): number {
  const paths = ["cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"].map(
    (file) => `${folder}/${file}`,
  );
  const words = paths.filter(existsSync).flatMap((path) => readFileSync(path, "utf8").split(" "));
  const quota = Number(words[0]) / Number(words[1]);
  return quota > 0 ? quota : Number.POSITIVE_INFINITY;
}

function isWritable(folder: string): boolean {
  if (!existsSync(folder) && dirname(folder) !== folder) return isWritable(dirname(folder));
  try {
    accessSync(folder, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}
