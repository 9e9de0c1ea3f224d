import { z } from "zod";
import { checked } from "../../../proto/input/checked.ts";
import { readJsonFile } from "../../../proto/input/text-file.ts";
import { html, type Markup, table } from "../../../proto/report/html.ts";

const replicaSchema = z.object({
  name: z.string(),
  reachable: z.boolean(),
  version: z.string().optional(),
  promises: z.record(z.string(), z.object({ holds: z.boolean(), how: z.string() })).default({}),
  findings: z.array(z.object({ severity: z.string(), problem: z.string() })),
});

const reportSchema = z.object({
  schemaVersion: z.literal(1),
  ok: z.boolean(),
  warnings: z.array(z.string()),
  models: z.array(
    z.object({ name: z.string(), engine: z.string(), replicas: z.array(replicaSchema) }),
  ),
});

export type DoctorReport = z.output<typeof reportSchema>;

export function readDoctorReport(path: string): DoctorReport {
  return checked(reportSchema, readJsonFile(path), `${path}: not from kvfence doctor --json`);
}

export function doctorSection({ ok, warnings, models }: DoctorReport): Markup {
  const replicas = models.flatMap(({ name: model, engine, replicas }) =>
    replicas.map(({ name, reachable, version, promises, findings }) => {
      const facts = [model, engine, version, name, !reachable && "not reachable"];
      const rows = Object.entries(promises).map(([promise, { holds, how }]) => [
        promise,
        holds ? "yes" : "no",
        how,
      ]);
      return html`<h3>${facts.filter(Boolean).join(" · ")}</h3>
        <div class="prose">${table(["Promise", "Holds", "How"], rows)}</div>
        <ul>${findings.map(({ severity, problem }) => html`<li>${severity}: ${problem}</li>`)}</ul>`;
    }),
  );
  return html`<h2>What doctor found</h2>
    <p>${ok ? "Every replica keeps what the config promises." : "The config promises something that a replica cannot keep."}
    The promises are numbered as in kvfence's threat model. This is from a run of its own, which the audit did not check.</p>
    <ul>${warnings.map((warning) => html`<li>${warning}</li>`)}</ul>${replicas}`;
}
