import { createWriteStream } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Config } from "../../../proto/config/config.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import type { LoggedRequest } from "../../../proto/logged-request.ts";
import { plural } from "../../../proto/report/numbers.ts";
import { Examiner } from "./examiner.ts";
import { HIDDEN } from "./names.ts";
import { Tally } from "./tally.ts";

export interface RequestFlags {
  readonly requests?: string;
  readonly showNames?: boolean;
  readonly strict?: boolean;
  readonly out?: string;
}

const NOT_CHECKED = [
  "The engine: whether a prompt fits its context, what its chat template refuses or rearranges, and whether it passes the probes. Run kvfence doctor.",
  "The load: rates, budgets, queues and padding's deadlines.",
  "Replies: tool calls that a policy would reject, and readers' answers.",
  "The state store: purges, retractions, applications' prefixes, and sessions older than the log.",
];

/** Gives each logged request to the gateway, and reports what it made of them. */
export async function checkRequests(
  config: Config,
  log: AsyncIterable<LoggedRequest>,
  { requests: path, showNames = false, strict, out }: RequestFlags,
): Promise<{ ok: boolean; result: object; summary: string }> {
  const examiner = await Examiner.open(config, showNames);
  const tally = new Tally();
  let skipped = 0;
  async function* lines(): AsyncGenerator<string> {
    for await (const logged of log) {
      if ((logged.method?.toUpperCase() ?? "POST") !== "POST") {
        skipped++;
        continue;
      }
      const examined = await examiner.examine(logged);
      tally.add(logged.at, examined);
      if (out === undefined || examined.findings.length === 0) continue;
      yield `${JSON.stringify({ at: logged.at, ...examined })}\n`;
    }
  }
  const done =
    out === undefined
      ? lines().next()
      : pipeline(lines, createWriteStream(join(out, "requests.jsonl")));
  await done.finally(() => examiner.close());

  const { totals, tenants } = tally;
  if (totals.requests === 0) throw new InputError(`${path}: it has no requests`);
  const details = String(tally);
  const summary = [
    details,
    ...(skipped > 0
      ? [`Left out: ${plural(skipped, "request")} of another method than POST.`]
      : []),
    ...(details.includes(HIDDEN)
      ? [`${HIDDEN} is a name that a caller chose, and so may be secret. --show-names prints it.`]
      : []),
    ["Not checked:", ...NOT_CHECKED].join("\n  "),
  ].join("\n\n");
  const ok = totals.refused === 0 && !(strict && totals.changed > 0);
  return { ok, summary, result: { ...totals, skipped, tenants, notChecked: NOT_CHECKED } };
}
