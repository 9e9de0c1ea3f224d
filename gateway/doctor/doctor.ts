import type { Config } from "../../proto/config/config.ts";
import { Fleet } from "../fleet/fleet.ts";
import { Keyring } from "../identity/keyring.ts";
import { PublicPrompts } from "../isolation/public-prompts.ts";
import { createLogger } from "../log.ts";
import { newSecret } from "../state/secret.ts";
import { configWarnings } from "../warnings.ts";
import type { DoctorReport, ModelReport } from "./report.ts";

/** Examines every replica with the gateway's own checks. It changes no state, here or there. */
export async function examine(config: Config): Promise<DoctorReport> {
  // A secret of its own leaves the state folder, and the running gateways' partitions, alone.
  const secret = newSecret();
  const log = createLogger("silent");
  const callers = new Keyring(config, log).roster;
  const prompts = new PublicPrompts(secret, config.publicPrompts).all;
  const fleet = new Fleet(config, { secret, prompts, callers, log });
  const { signal } = new AbortController();
  const models: ModelReport[] = [];
  try {
    // One model at a time, since two entries may be the same server and disturb each other's probe.
    for (const [name, { engine }] of Object.entries(config.models)) {
      const replicas = fleet.models.get(name)?.engine.replicas ?? [];
      const examinations = replicas.map(async (replica) => ({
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
