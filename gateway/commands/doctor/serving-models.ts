import type { Config } from "../../../proto/config/config.ts";
import { Fleet, type FleetContext } from "../../fleet/fleet.ts";
import type { Model } from "../../fleet/model.ts";
import { realEngineFor } from "../../server/deployment.ts";
import type { ModelReport } from "./report.ts";

/** For checks that need replicas that take requests, which those that were assessed do not. */
export async function amendedInService(
  reports: readonly ModelReport[],
  config: Config,
  context: FleetContext,
  amend: (report: ModelReport, model: Model) => Promise<ModelReport>,
): Promise<readonly ModelReport[]> {
  const fleet = new Fleet(config, { ...context, isDoctor: true }, realEngineFor);
  const amended: ModelReport[] = [];
  try {
    for (const report of reports) {
      const model = fleet.models.get(report.name);
      const isReachable = report.replicas.some((each) => each.reachable);
      amended.push(model && isReachable ? await amend(report, model) : report);
      // Its checks would disturb those of another entry on the same server.
      fleet.models.delete(report.name);
      await model?.close();
    }
  } finally {
    await fleet.close();
  }
  return amended;
}
