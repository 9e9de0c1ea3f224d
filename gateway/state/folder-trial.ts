import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { CALENDAR } from "../core/calendar.ts";
import { within } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import { SPANS, totalsAt } from "../usage/periods.ts";
import type { UsageStore } from "../usage/usage-store.ts";
import type { StoreFault } from "./store-fault.ts";

const DEADLINE_MS = 10_000;
/** A full disk may still take a file that fits beside its name. */
const TRIAL_BYTES = 8192;

/** Writes a file and deletes it, and reads the totals that budgets need. It makes no folder. */
export async function tryFolder(folder: string, usage: UsageStore): Promise<StoreFault[]> {
  const reading = Promise.all(
    SPANS.map((span) => usage.read(totalsAt(CALENDAR.nowMs(), span), [])),
  );
  const faults = await Promise.all([
    faultIn(tryWriting(folder), `The state folder ${folder} cannot be written`),
    faultIn(reading, `The usage in ${folder} cannot be read`),
  ]);
  return faults.flat();
}

async function tryWriting(folder: string): Promise<void> {
  if (!existsSync(folder) && dirname(folder) !== folder) return tryWriting(dirname(folder));
  const path = join(folder, `.kvfence-trial-${randomUUID()}`);
  await writeFile(path, Buffer.alloc(TRIAL_BYTES), { mode: 0o600, flush: true }).finally(() =>
    rm(path, { force: true }),
  );
}

function faultIn(work: Promise<unknown>, failure: string): Promise<StoreFault[]> {
  return within(DEADLINE_MS, work).then(
    () => [],
    (error) => {
      const reason = error instanceof GatewayError ? error.message : systemCodeOf(error);
      const problem = `${failure} (${reason ?? messageOf(error)}).`;
      const fix = "Make room on its disk, mend its files or their owner, or point state elsewhere.";
      return [{ kind: "failing", problem, fix }];
    },
  );
}
