import type { Config } from "../../proto/config/config.ts";
import { assemble } from "../deployment.ts";
import { createLogger } from "../log.ts";
import { newSecret } from "../state-folder.ts";
import { configWarnings } from "../warnings.ts";
import type { DoctorReport, ModelReport } from "./report.ts";

/** Examines every replica with the gateway's own checks. It changes no state, here or there. */
export async function examine(config: Config): Promise<DoctorReport> {
  // A secret of its own leaves the state folder, and the running gateways' partitions, alone.
  const { fleet } = assemble(
    { ...config, secret: newSecret(), trace: undefined },
    createLogger("silent"),
  );
  const { signal } = new AbortController();
  const models: ModelReport[] = [];
  try {
    // One model at a time, since two entries may be the same server and disturb each other's probe.
    for (const [name, { engine }] of Object.entries(config.models)) {
      const examinations = fleet.model(name).engine.replicas.map(async (replica) => ({
        name: replica.name,
        pool: replica.pool,
        ...(await replica.diagnose(signal)),
      }));
      models.push({ name, engine, replicas: await Promise.all(examinations) });
    }
  } finally {
    await fleet.close();
  }
  const findings = models.flatMap(({ replicas }) =>
    replicas.flatMap((replica) => replica.findings),
  );
  const ok = findings.every(({ severity }) => severity !== "error");
  return { schemaVersion: 1, ok, warnings: [...configWarnings(config)], models };
}
