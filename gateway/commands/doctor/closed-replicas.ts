import type { Config } from "../../../proto/config/config.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { createLogger } from "../../core/log.ts";
import type { Finding } from "../../engines/assessment.ts";
import { readLeakRecord } from "../../isolation/history-store.ts";
import type { ServerHistories } from "../../isolation/server-history.ts";
import { storeAt } from "../../state/open-store.ts";
import type { ModelReport, ReplicaReport } from "./report.ts";

/**
 * Doctor's own probe passes once a leak is mended, while gateways still go by the leak on record.
 * `histories` has what that probe saw of each server, which tells whether it has restarted since.
 */
export async function withClosures(
  models: readonly ModelReport[],
  config: Config,
  histories: ServerHistories,
): Promise<ModelReport[]> {
  const store = await storeAt(config.state, createLogger("silent"));

  async function withClosure(replica: ReplicaReport, engine: string): Promise<ReplicaReport> {
    const history = histories.of(replica.name);
    const hasLeak = (): boolean =>
      history.flaws.some((flaw) => flaw.kind === "leak" && flaw.engine === engine);
    if (!replica.reachable || hasLeak() || store.records === undefined) return replica;
    history.merge(await readLeakRecord(store.records, replica.name, SYSTEM_CLOCK));
    if (!hasLeak()) return replica;
    const finding: Finding = {
      severity: "error",
      problem:
        "It showed no leak now, but it leaked earlier, and gateways keep closed what leaked.",
      fix: `Once it is mended and its cache is empty, run kvfence reopen --config FILE --replica ${replica.name}`,
    };
    return { ...replica, findings: [...replica.findings, finding] };
  }

  const reports = models.map(async (model) => ({
    ...model,
    replicas: await Promise.all(model.replicas.map((each) => withClosure(each, model.engine))),
  }));
  return Promise.all(reports).finally(() => store.close());
}
