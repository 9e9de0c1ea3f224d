import type { Config } from "../../../proto/config/config.ts";
import { formatMistake } from "../../../proto/config/mistake.ts";
import { isHttpModel } from "../../../proto/config/models.ts";
import { idleLimits } from "../../../proto/config/tenant-names.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { createLogger } from "../../core/log.ts";
import { type Finding, unreachable } from "../../engines/assessment.ts";
import { Fleet } from "../../fleet/fleet.ts";
import { fleetContextOf, fleetInputsOf, realEngineFor } from "../../server/deployment.ts";
import { configWarnings } from "../../server/warnings.ts";
import { tryStore } from "../../state/open-store.ts";
import { newSecret } from "../../state/secret.ts";
import { withClosures } from "./closed-replicas.ts";
import { withPaddedReplies } from "./padded-replies.ts";
import { assessPicker } from "./picker.ts";
import { withPrefixes } from "./prefixes.ts";
import type { DoctorReport, ModelReport, ReplicaReport } from "./report.ts";

const NO_REPLICA = {
  name: "no replica",
  pool: undefined,
  ...unreachable("The model's DNS name has no address.", "Check the name, or start a replica."),
};

/** Assesses every replica, and the state store, with the gateway's own checks. It changes no state, here or there. */
export async function assessDeployment(config: Config): Promise<DoctorReport> {
  // A secret of its own leaves the state folder, and the running gateways' partitions, alone.
  const inputs = fleetInputsOf(config, newSecret(), createLogger("silent"), SYSTEM_CLOCK);
  const context = fleetContextOf(inputs, config);
  const fleet = new Fleet(config, context, realEngineFor);
  const { signal } = new AbortController();
  const assessed: ModelReport[] = [];
  try {
    // One model at a time, since two entries may be the same server and disturb each other's probe.
    for (const [name, entry] of Object.entries(config.models)) {
      const assessNew = async (): Promise<ReplicaReport[]> => {
        const replicas = (await fleet.models.get(name)?.members.discover()) ?? [];
        const reports = replicas.map(async (replica) => ({
          name: replica.name,
          pool: replica.pool,
          ...(await replica.assess(signal)),
        }));
        return Promise.all(reports);
      };
      // After the first pass, each server has said how many ranks it has.
      const found = [...(await assessNew()), ...(await assessNew())];
      const replicas = found.length > 0 ? found : [NO_REPLICA];
      const addresses = fleet.models.get(name)?.members.loads.map(({ address }) => address) ?? [];
      const picker =
        isHttpModel(entry) && entry.picker !== undefined
          ? await assessPicker(entry.picker, entry, name, addresses)
          : undefined;
      assessed.push({ name, engine: entry.engine, replicas, picker });
    }
  } finally {
    await fleet.close();
  }
  const warmed = await withPrefixes(assessed, config, context, inputs.jobs.prefixes);
  const padded = await withPaddedReplies(warmed, config, context);
  const models = await withClosures(padded, config, inputs.histories);
  const findings = models.flatMap(({ replicas }) =>
    replicas.flatMap((replica) => replica.findings),
  );
  const state = (await tryStore(config)).map(
    ({ kind, ...fault }): Finding => ({ severity: kind === "note" ? kind : "error", ...fault }),
  );
  const ok = [...findings, ...state].every(({ severity }) => severity !== "error");
  return {
    schemaVersion: 1,
    ok,
    warnings: [
      ...(config.fileKeys?.mistakes ?? []),
      ...[...idleLimits(config)].map(formatMistake),
      ...configWarnings(config, inputs.keyring.roster),
    ],
    state,
    models,
  };
}
