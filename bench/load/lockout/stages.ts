import { TINY_SOURCE } from "../../../proto/worker/settings.ts";
import { embeddedModel } from "../../gateway-process.ts";
import { MODEL, type MockSettings } from "../../overhead/mock/settings.ts";
import { chatBody } from "../../overhead/workload.ts";
import type { Question } from "../client.ts";
import { FINITE_ENGINE } from "../finite-engine.ts";

export const HELD_MAX_TOKENS = 999;

/** The model that the two tenants share, and what the neighbour asks of it. */
export interface Stage {
  /** Without it, `entry` names an engine of its own. */
  readonly mock?: MockSettings;
  readonly entry?: object;
  readonly question: Pick<Question, "body" | "expected">;
  readonly perSecond: number;
}

/** It runs at once all that the gateway sends, because the engine's own queue is not measured. */
export const ROOMY_PACE = { ...FINITE_ENGINE.pace, maxRunning: Number.MAX_SAFE_INTEGER };

export const PLAIN: Stage = {
  mock: { ...FINITE_ENGINE, pace: ROOMY_PACE, heldMaxTokens: HELD_MAX_TOKENS },
  question: { body: chatBody({ sizeKb: 1, isStreamed: true }) },
  perSecond: 40,
};

const VERDICT = JSON.stringify({ verdict: "yes" });

export const READER: Stage = {
  mock: { replyTokens: 1, token: VERDICT, pace: ROOMY_PACE },
  entry: { role: "reader" },
  question: {
    body: bodyOf("Hello", verdictFormat({ enum: ["yes", "no"] })),
    expected: { text: VERDICT },
  },
  perSecond: 40,
};

/** A constrained reply needs the tokenizer and a grammar. This schema allows only one text. */
export const WORKER: Stage = {
  entry: embeddedModel(TINY_SOURCE, {}),
  question: { body: bodyOf("Hello", formatOf({ enum: ["yes"] })), expected: { text: '"yes"' } },
  perSecond: 20,
};

export function bodyOf(content: string, fields: object = {}): string {
  return JSON.stringify({
    model: MODEL,
    messages: [{ role: "user", content }],
    stream: true,
    ...fields,
  });
}

export function formatOf(schema: object): object {
  return { response_format: { type: "json_schema", json_schema: { name: "reply", schema } } };
}

export function verdictFormat(verdict: object): object {
  return formatOf({ type: "object", properties: { verdict }, required: ["verdict"] });
}
