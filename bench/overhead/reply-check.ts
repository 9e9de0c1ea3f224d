import { DONE_FRAME } from "./mock/reply.ts";

export interface Expectation {
  /** Without it, any whole reply with some text will do. */
  readonly text?: string;
  readonly isStreamed: boolean;
  /** What a gateway must say it did with the public prompt, or it has done other work. */
  readonly publicUse?: "shared" | "copy";
}

export interface Reply {
  readonly status: number;
  readonly body: string;
  readonly publicUse: unknown;
}

export const OK = "ok";
export const BROKEN = "connection error or timeout";

/** How many requests ended in each way. */
export type Outcomes = Record<string, number>;

export function addOutcome(outcomes: Outcomes, outcome: string, count = 1): void {
  outcomes[outcome] = (outcomes[outcome] ?? 0) + count;
}

export function describeOutcomes(outcomes: Outcomes): string {
  return Object.entries(outcomes)
    .map(([outcome, count]) => `${outcome}: ${count}`)
    .join(", ");
}

/** `OK`, or what was wrong with the reply. */
export function outcomeOf({ status, body, publicUse }: Reply, expected: Expectation): string {
  if (status !== 200) return `${status} ${errorCodeOf(body)}`.trimEnd();
  const text = textOf(body, expected.isStreamed);
  if (expected.text === undefined ? !text : text !== expected.text) return "wrong reply";
  if (expected.publicUse === undefined || publicUse === expected.publicUse) return OK;
  return expected.publicUse === "shared" ? "public prompt not shared" : "public prompt not copied";
}

function errorCodeOf(body: string): string {
  return /"code":\s*"(\w{1,64})"/.exec(body)?.[1] ?? "";
}

function textOf(body: string, isStreamed: boolean): string | undefined {
  try {
    if (!isStreamed) return JSON.parse(body).choices[0].message.content;
    if (!body.endsWith(DONE_FRAME)) return undefined;
    return body
      .split("\n")
      .filter((line) => line.startsWith("data: {"))
      .map((line) => JSON.parse(line.slice("data: ".length)).choices[0]?.delta.content ?? "")
      .join("");
  } catch {
    return undefined;
  }
}
