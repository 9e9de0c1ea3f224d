import { loadConfig } from "../../../proto/config/load.ts";
import { assessDeployment } from "./doctor.ts";
import { formatReport } from "./report.ts";

export interface DoctorFlags {
  readonly config: string;
  readonly json?: boolean;
}

/** `kvfence doctor`. */
export async function runDoctor(flags: DoctorFlags): Promise<void> {
  const config = loadConfig(flags.config);
  console.error("Probing each replica. On a CPU this can take a minute.");
  const report = await assessDeployment(config);
  console.log(flags.json ? JSON.stringify(report, null, 2) : formatReport(report));
  if (!report.ok) process.exitCode = 1;
}
