import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { z } from "zod";
import { checked } from "../../proto/input/checked.ts";
import { readJsonFile } from "../../proto/input/text-file.ts";
import { packageFile } from "../../proto/support/package-files.ts";

const MAX_REPORT_BYTES = 64 * 1024 * 1024;

const findingsSchema = z.array(z.object({ severity: z.string(), problem: z.string() }));

const replicaSchema = z.object({
  name: z.string(),
  pool: z.string().optional(),
  reachable: z.boolean(),
  version: z.string().optional(),
  promises: z.record(z.string(), z.object({ holds: z.boolean(), how: z.string() })).default({}),
  findings: findingsSchema,
});

const reportSchema = z.object({
  schemaVersion: z.literal(1),
  ok: z.boolean(),
  warnings: z.array(z.string()),
  state: findingsSchema.default([]),
  models: z.array(
    z.object({ name: z.string(), engine: z.string(), replicas: z.array(replicaSchema) }),
  ),
});

export type DoctorReport = z.output<typeof reportSchema>;

export function readDoctorReport(path: string): DoctorReport {
  return checked(reportSchema, readJsonFile(path), `${path}: not from kvfence doctor --json`);
}

/** Runs `kvfence doctor`, whose checks are the gateway's own code, and so not ours to import. */
export async function runDoctor(configPath: string): Promise<DoctorReport> {
  const args = [packageFile("#cli"), "doctor", "--json", `--config=${configPath}`];
  // It exits with 1 when a promise is broken, and has then still printed its report.
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, {
    maxBuffer: MAX_REPORT_BYTES,
  }).catch((failure: { stdout?: string; stderr?: string }) => failure);
  if (!stdout) throw new Error(`doctor gave no report: ${stderr?.trim().split("\n").at(-1)}`);
  return checked(reportSchema, JSON.parse(stdout), "doctor's report");
}
