import {
  type Finding,
  PROMISES,
  type PromptShare,
  type ReplicaAssessment,
  type ShapeOutcome,
} from "../../engines/assessment.ts";

export interface ReplicaReport extends ReplicaAssessment {
  readonly name: string;
  readonly pool?: string;
}

export interface PickerReport {
  readonly url: string;
  readonly reachable: boolean;
  readonly serverCount: number;
  /** The servers that it chose when they were offered. */
  readonly knownCount: number;
  readonly findings: readonly Finding[];
}

export interface ModelReport {
  readonly name: string;
  readonly engine: string;
  readonly replicas: readonly ReplicaReport[];
  readonly picker?: PickerReport;
}

export interface DoctorReport {
  readonly schemaVersion: 1;
  readonly ok: boolean;
  readonly warnings: readonly string[];
  /** What trying the state store has found. */
  readonly state: readonly Finding[];
  readonly models: readonly ModelReport[];
}

const OUTCOME_TITLES: Record<ShapeOutcome["outcome"], string> = {
  shared: "Shapes that get the public partition",
  copy: "Shapes that are computed privately",
  refused: "Shapes that are refused",
};

export function formatReport({ ok, warnings, state, models }: DoctorReport): string {
  const sections = models.flatMap(({ name, engine, replicas }) =>
    replicas.map((replica) =>
      [`${name} (${engine})  ${heading(replica)}`, ...bodyOf(replica)].join("\n"),
    ),
  );
  for (const { name, picker } of models) if (picker) sections.push(pickerSection(name, picker));
  if (state.length > 0)
    sections.push(["The state store", ...state.flatMap(findingLines)].join("\n"));
  const culprit = state.some(({ severity }) => severity === "error")
    ? "the state store"
    : "a replica";
  const closing = ok
    ? "Every replica keeps what the config promises."
    : `The config promises something that ${culprit} cannot keep; see each ERROR above.`;
  return [...warnings.map((warning) => `Warning: ${warning}`), ...sections, closing].join("\n\n");
}

function pickerSection(modelName: string, picker: PickerReport): string {
  const { url, reachable, knownCount, serverCount, findings } = picker;
  const facts = reachable
    ? `reachable, knows ${knownCount} of ${serverCount} servers`
    : "NOT REACHABLE";
  return [`${modelName}  picker ${url}: ${facts}`, ...findings.flatMap(findingLines)].join("\n");
}

function heading({ name, pool, reachable, version }: ReplicaReport): string {
  const facts = [reachable ? "reachable" : "NOT REACHABLE", version, pool && `pool ${pool}`];
  return `${name}: ${facts.filter(Boolean).join(", ")}`;
}

function bodyOf({ promises, shapes, shares = [], findings }: ReplicaReport): string[] {
  const lines: string[] = [];
  for (const [id, title] of Object.entries(PROMISES)) {
    const verdict = promises?.[id as keyof typeof PROMISES];
    if (verdict)
      lines.push(`  ${id} ${title.padEnd(30)} ${verdict.holds ? "yes" : "no "}  ${verdict.how}`);
  }
  if (shares.length > 0) lines.push("  Shared of a first turn:", ...shares.map(shareLine));
  for (const [outcome, title] of Object.entries(OUTCOME_TITLES)) {
    const names = shapes.filter((shape) => shape.outcome === outcome).map(({ shape }) => shape);
    if (names.length > 0) lines.push(`  ${title}:`, ...wrapped(names));
  }
  return [...lines, ...findings.flatMap(findingLines)];
}

function findingLines({ severity, problem, fix }: Finding): string[] {
  return [`  ${severity.toUpperCase()}: ${problem}`, `    Fix: ${fix}`];
}

function shareLine(share: PromptShare): string {
  const { prompt, tenant, toolCount, effort, sharedTokens, promptTokens } = share;
  const details = [
    tenant && `for ${tenant}`,
    toolCount > 0 && `with ${toolCount} ${toolCount === 1 ? "tool" : "tools"}`,
    effort && `at effort ${effort}`,
  ];
  const whole = promptTokens && ` of ${promptTokens}`;
  return `    ${[prompt, ...details].filter(Boolean).join(" ")}: ${sharedTokens}${whole || ""} tokens`;
}

const LINE_WIDTH = 96;

function wrapped(names: readonly string[]): string[] {
  const rows: string[][] = [];
  for (const name of names) {
    const row = rows.at(-1);
    if (row && [...row, name].join("; ").length <= LINE_WIDTH) row.push(name);
    else rows.push([name]);
  }
  return rows.map((row) => `    ${row.join("; ")}`);
}
