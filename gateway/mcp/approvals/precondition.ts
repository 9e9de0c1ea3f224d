import type { CallToolResult } from "@modelcontextprotocol/server";
import type { Precondition } from "../../../proto/config/precondition.ts";
import { canonicalJson, isJsonObject } from "../../../proto/support/json.ts";
import { GatewayError } from "../../core/errors.ts";
import type { JsonObject } from "../../core/request.ts";
import { parseStrictly } from "../../core/strict-json.ts";
import { valuesAt, valuesNamed } from "../../guards/labels/argument-paths.ts";
import { isAttempt } from "../../guards/sessions/attempts.ts";
import type { Permit } from "../../limits/permit.ts";
import { AnswerAccount } from "../answer-account.ts";
import {
  type CheckedCall,
  type CheckingParts,
  checkCall,
  type ToolRequest,
} from "../check-call.ts";
import { textOfResult } from "../handles/resolution.ts";
import { rejection } from "../notices.ts";
import { rulesOf } from "../tool-names.ts";
import type { Action, PreconditionReading } from "./action.ts";

/** A person has to read it. */
const MAX_VALUE_CHARACTERS = 4096;

/** What the precondition of each of the caller's policies reads now. Nothing if none has one. */
export async function readPreconditions(
  request: ToolRequest,
  held: CheckedCall,
  permit: Permit,
  parts: CheckingParts,
): Promise<Action["preconditions"]> {
  // The log's line stays that of the held call.
  const note: ToolRequest["note"] = ({ tool: _tool, server: _server, recipients: _to, ...rest }) =>
    request.note(rest);
  // A handle is passed on as it came, since the reading tool may not be one that can take it.
  const source = held.objects.length > 0 ? request.args : held.args;
  const readings: PreconditionReading[] = [];
  for (const { precondition } of rulesOf(request.caller, request.name)) {
    if (precondition === undefined) continue;
    const { tool, path } = precondition;
    const args = argumentsOf(precondition, source);
    // Its arguments come from the held call, so it is judged under that call's label too.
    const reading = { ...request, name: tool, args, label: held.label, note };
    const result = await call(reading, permit, parts).catch((error: unknown) => {
      if (!isAttempt(error)) throw error;
      request.note({ reason: `its precondition gave ${error.rule}` });
      throw rejection("precondition_refused");
    });
    readings.push({ tool, arguments: canonicalJson(args), path, value: valueIn(result, path) });
  }
  return readings.length > 0 ? readings : undefined;
}

/** A call that leaves one out would act on the server's default, which the reading might not cover. */
function argumentsOf(precondition: Precondition, held: JsonObject): JsonObject {
  const copied = Object.entries(precondition.argumentsFrom).map(([to, from]) => {
    if (!valuesNamed(held, [from])?.length) throw rejection("precondition_unreadable");
    return [to, held[from]];
  });
  return { ...precondition.arguments, ...Object.fromEntries(copied) };
}

async function call(
  request: ToolRequest,
  permit: Permit,
  parts: CheckingParts,
): Promise<CallToolResult> {
  const { target, args, checks, rules, findings, resultLabel } = await checkCall(request, parts);
  // Whatever would need a person, a store's label or a single use is more than a reading can keep to.
  const isPlainRead =
    target?.tool.annotations?.readOnlyHint !== false &&
    checks.length + findings.endorsements.size === 0 &&
    !rules.some(({ reads, writes, query }) => reads || writes || query);
  if (target === undefined || !isPlainRead) {
    throw new GatewayError("flow_refused", "", { rule: checks[0] ?? "not_a_plain_read" });
  }
  // The model never sees the value, but it learns whether there is one, and whether it has changed.
  await request.session.tighten(resultLabel);
  const { signal } = request;
  const options = { signal, onProgress: undefined, account: new AnswerAccount(permit) };
  return (await target.connection.call(target.tool, args, options)).value;
}

/** In canonical JSON. An error or a missing field is no value, since it would equal itself later. */
function valueIn(result: CallToolResult, path: string | undefined): string {
  const whole = result.isError ? undefined : (result.structuredContent ?? textOfResult(result));
  const value = path === undefined ? whole : fieldOf(whole, path);
  const text = value === undefined ? "" : canonicalJson(value);
  if (text === "" || text.length > MAX_VALUE_CHARACTERS || !isExact(value)) {
    throw rejection("precondition_unreadable");
  }
  return text;
}

function fieldOf(whole: unknown, path: string): unknown {
  const record = typeof whole === "string" ? parseStrictly(whole).value : whole;
  const values = isJsonObject(record) ? valuesAt(record, [path]) : undefined;
  return values && values.length > 1 ? values : values?.[0];
}

/** Two large numbers that differ in their last digits are read as one. */
function isExact(value: unknown): boolean {
  if (typeof value === "number") return Math.abs(value) <= Number.MAX_SAFE_INTEGER;
  return typeof value !== "object" || Object.values(value ?? {}).every(isExact);
}
