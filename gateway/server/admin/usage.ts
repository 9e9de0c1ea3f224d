import { NamedCallers } from "../../../proto/config/tenant-names.ts";
import { parseFields } from "../../apis/fields.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Exchange } from "../../pipeline/context.ts";
import { reportUsage, usageCsv, usageQuerySchema, usageTable } from "../../usage/report.ts";
import type { Deployment } from "../deployment.ts";

/** `GET /admin/usage`. */
export async function answerUsage(
  { url, reply }: Exchange<unknown>,
  { accounting, config }: Deployment,
): Promise<void> {
  if (accounting === undefined) {
    throw new GatewayError(
      "invalid_request",
      "Usage is not counted: it is turned off, or the state folder cannot be written.",
    );
  }
  const joined = Object.entries(url.queries()).map(([name, values]) => [name, values.join()]);
  const query = parseFields(usageQuerySchema, Object.fromEntries(joined));
  const report = await reportUsage(accounting.ledger, query);

  if (query.format === "json") {
    const { tenant } = query;
    const isKnown =
      tenant === undefined
        ? undefined
        : report.rows.length > 0 || new NamedCallers(config).hasTenant(tenant);
    reply.send(200, JSON.stringify({ ...report, isKnown }));
    return;
  }
  const [text, type] =
    query.format === "csv" ? [usageCsv(report), "text/csv"] : [usageTable(report), "text/plain"];
  reply.send(200, text, {
    "content-type": `${type}; charset=utf-8`,
    "x-content-type-options": "nosniff",
  });
}
