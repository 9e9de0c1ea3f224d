import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import { asEscapes } from "../../../proto/report/printable.ts";
import { isJsonObject } from "../../../proto/support/json.ts";
import { invalid, listOf, optional, parseFields } from "../../apis/fields.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { JsonObject } from "../../core/request.ts";
import { parseStrictly } from "../../core/strict-json.ts";
import { join, type Label } from "../labels/label.ts";

const HEADER = "Kvfence-Labels";
const NEAR_MISS = /^kv.?fence(.?labels?)?$/i;
/** Proxies commonly allow 4 KB for all of a reply's headers. */
const MAX_REPLY_HEADER_LENGTH = 2048;

/** A label as a reply carries it. */
export interface ReplyLabel extends Label {
  /** For a reader's: its fields say what a document claims, not what is so. */
  readonly kind?: "document_claim";
}

export const labelName = z.string().min(1).max(512);
export const sourceVersion = z.union([labelName, z.int().transform(String)], "expected text");

// Strict throughout, since a misspelt `readers` would open a value to anyone.
const labelSchema = z.strictObject(
  {
    sources: listOf(
      z.strictObject(
        { id: labelName, version: optional(sourceVersion) },
        "expected id and version",
      ),
    ),
    readers: optional(listOf(labelName)),
    kind: optional(z.literal("document_claim")),
  },
  "expected a label: sources, and perhaps readers",
);

const labelsSchema = z.strictObject({ labels: optional(listOf(labelSchema)) }, "expected labels");
const bodySchema = z.object({
  kvfence: optional(labelsSchema.extend({ newSession: optional(z.boolean()) })),
});
const headerSchema = z.object({ [HEADER]: listOf(labelsSchema) });

/** The join of a request's labels, from its body and its header. Nothing if it has none. */
export function labelOf(
  body: JsonObject,
  headers: RequestHeaders,
  { maxLabels, maxLabelNames }: Limits,
): Label | undefined {
  refuseMisplaced(body, headers);
  const header = headers["kvfence-labels"];
  if (body.kvfence === undefined && header === undefined) return undefined;

  const labels = [
    ...(parseFields(bodySchema, body).kvfence?.labels ?? []),
    ...(header === undefined ? [] : labelsInHeader(header.toString())),
  ];
  if (labels.length > maxLabels) throw invalid("kvfence.labels", `expected at most ${maxLabels}`);
  const label = join(...labels);
  if (Math.max(label.sources.length, label.readers?.length ?? 0) > maxLabelNames) {
    throw invalid(
      "kvfence.labels",
      `expected at most ${maxLabelNames} sources, and as many readers`,
    );
  }
  return labels.length > 0 ? label : undefined;
}

/** Whether a runtime says that its request opens a session. `labelOf` has checked the body's field. */
export function opensSession(body: JsonObject, headers: RequestHeaders): boolean {
  const header = headers["kvfence-new-session"];
  if (header !== undefined && header !== "true" && header !== "false") {
    throw invalid("Kvfence-New-Session", "expected true or false");
  }
  return header === "true" || (isJsonObject(body.kvfence) && body.kvfence.newSession === true);
}

/** Labels that were meant and then ignored would leave a request unchecked. */
function refuseMisplaced(body: JsonObject, headers: RequestHeaders): void {
  if (headers["kvfence-label"] !== undefined) {
    throw invalid("Kvfence-Label", `a request's labels go in ${HEADER}`);
  }
  const isInExtraBody = isJsonObject(body.extra_body) && body.extra_body.kvfence !== undefined;
  if (
    isInExtraBody ||
    Object.keys(body).some((field) => field !== "kvfence" && NEAR_MISS.test(field))
  ) {
    throw invalid("kvfence", "labels go in a top-level field of exactly this name");
  }
}

function labelsInHeader(text: string): Label[] {
  // Clients disagree on other bytes, and a source read under another name would escape retraction.
  if (/[^\t -~]/.test(text))
    throw invalid(HEADER, "expected ASCII; write other text as \\u escapes");
  // A header that is sent twice arrives joined by a comma.
  const { value, fault } = parseStrictly(`[${text}]`);
  if (fault !== undefined || !Array.isArray(value) || value.length === 0) {
    throw invalid(HEADER, 'expected JSON: { "labels": [...] }, or the list alone');
  }
  const wrapped = value.map((each) => (Array.isArray(each) ? { labels: each } : each));
  return parseFields(headerSchema, { [HEADER]: wrapped })[HEADER].flatMap(
    ({ labels }) => labels ?? [],
  );
}

/** JSON in ASCII. What stands for a label that is too long is not JSON, so cannot pass for one. */
export function labelHeader(label: ReplyLabel): string {
  const text = JSON.stringify(label).replace(/[^ -~]/g, asEscapes);
  return text.length > MAX_REPLY_HEADER_LENGTH ? "too-large" : text;
}
