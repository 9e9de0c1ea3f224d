import { execFileSync, spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";

/** Linux reports CPU time in hundredths of a second, whatever the kernel's own tick. */
const TICK_US = 10_000;
/** The places of `utime` and `cutime` after the command's name. System time follows each. */
const OWN_TICKS_FIELD = 11;
const CHILDREN_TICKS_FIELD = 13;

export interface Usage {
  /** User and system time so far, of all threads but not of child processes. */
  readonly cpuUs: number;
  readonly residentBytes: number;
}

/** Read from outside, so that every target is measured alike and pays nothing for it. */
export function usageOf(pid: number): Usage {
  try {
    return process.platform === "linux" ? fromProc(pid) : fromPs(pid);
  } catch (cause) {
    throw new Error(`process ${pid} cannot be measured; it may have ended`, { cause });
  }
}

/** Of a process and all that run under it. Only Linux keeps the time of those that have ended. */
export function familyUsageOf(pid: number): Usage {
  let { cpuUs, residentBytes } = usageOf(pid);
  if (process.platform === "linux") cpuUs += cpuUsIn(`/proc/${pid}/stat`, CHILDREN_TICKS_FIELD);
  for (const child of childrenOf(pid)) {
    const usage = unlessEnded(() => familyUsageOf(child));
    cpuUs += usage?.cpuUs ?? 0;
    residentBytes += usage?.residentBytes ?? 0;
  }
  return { cpuUs, residentBytes };
}

function childrenOf(pid: number): number[] {
  const lists =
    process.platform === "linux"
      ? readdirSync(`/proc/${pid}/task`).map((thread) =>
          unlessEnded(() => readFileSync(`/proc/${pid}/task/${thread}/children`, "utf8")),
        )
      : [spawnSync("pgrep", ["-P", String(pid)], { encoding: "utf8" }).stdout];
  return (lists.join(" ").match(/\d+/g) ?? []).map(Number);
}

function unlessEnded<Reading>(read: () => Reading): Reading | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Only Linux tells threads apart. Elsewhere this is the time of them all. */
export function mainThreadCpuUsOf(pid: number): number {
  return (process.platform === "linux" ? fromProc(pid, `task/${pid}/stat`) : fromPs(pid)).cpuUs;
}

function cpuUsIn(statPath: string, userField: number): number {
  const stat = readFileSync(statPath, "utf8");
  // The name is in brackets, and may hold spaces.
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return (Number(fields[userField]) + Number(fields[userField + 1])) * TICK_US;
}

function fromProc(pid: number, statFile = "stat"): Usage {
  const cpuUs = cpuUsIn(`/proc/${pid}/${statFile}`, OWN_TICKS_FIELD);
  const residentKb = /VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1];
  if (residentKb === undefined) throw new Error("it has no memory");
  return { cpuUs, residentBytes: Number(residentKb) * 1024 };
}

function fromPs(pid: number): Usage {
  const line = execFileSync("ps", ["-o", "time=", "-o", "rss=", "-p", String(pid)]).toString();
  const [time = "", residentKb] = line.trim().split(/\s+/);
  const seconds = time.split(":").reduce((total, part) => 60 * total + Number(part), 0);
  return { cpuUs: seconds * 1e6, residentBytes: Number(residentKb) * 1024 };
}
