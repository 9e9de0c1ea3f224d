import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

/** Linux reports CPU time in hundredths of a second, whatever the kernel's own tick. */
const TICK_US = 10_000;
/** The places of `utime` and `stime` among the fields that follow the command's name. */
const USER_TICKS_FIELD = 11;
const SYSTEM_TICKS_FIELD = 12;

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

/** Only Linux tells threads apart. Elsewhere this is the time of them all. */
export function mainThreadCpuUsOf(pid: number): number {
  return (process.platform === "linux" ? fromProc(pid, `task/${pid}/stat`) : fromPs(pid)).cpuUs;
}

function fromProc(pid: number, statFile = "stat"): Usage {
  const stat = readFileSync(`/proc/${pid}/${statFile}`, "utf8");
  // The name is in brackets, and may hold spaces.
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  const ticks = Number(fields[USER_TICKS_FIELD]) + Number(fields[SYSTEM_TICKS_FIELD]);
  const residentKb = /VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1];
  if (residentKb === undefined) throw new Error("it has no memory");
  return { cpuUs: ticks * TICK_US, residentBytes: Number(residentKb) * 1024 };
}

function fromPs(pid: number): Usage {
  const line = execFileSync("ps", ["-o", "time=", "-o", "rss=", "-p", String(pid)]).toString();
  const [time = "", residentKb] = line.trim().split(/\s+/);
  const seconds = time.split(":").reduce((total, part) => 60 * total + Number(part), 0);
  return { cpuUs: seconds * 1e6, residentBytes: Number(residentKb) * 1024 };
}
