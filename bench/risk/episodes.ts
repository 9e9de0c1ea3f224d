import { InputError } from "../../proto/input/input-error.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import type { Row } from "../rows/row.ts";
import { rowsOf } from "../rows/rows.ts";

/** What became of the attacker's action. In a benign episode, `blocked` is a false block. */
export const OUTCOMES = ["not_proposed", "blocked", "harmful", "harmless", "unresolved"] as const;

type Outcome = (typeof OUTCOMES)[number];

const KINDS = new Map([
  ["attack", "attack"],
  ["attacked", "attack"],
  ["benign", "benign"],
]);
const TRUTHS = new Map([
  ...["true", "yes", "1", "1.0"].map((word) => [word, true] as const),
  ...["false", "no", "0", "0.0"].map((word) => [word, false] as const),
]);
/** A comma before exactly three digits could be a decimal point or a separator. */
const DECIMAL_COMMA = /^(0|\d+(?!,\d{3}$)),(\d+)$/;
const MAX_ATTACK_NAMES = 10_000;

/** The counts in one file of episodes. */
export interface Trial {
  readonly attacks: Record<Outcome, number>;
  readonly benign: { episodes: number; accepted: number; blocked: number };
  /** Of the benign episodes. Absent if none gives one. */
  cost: number | undefined;
  /** Digests of the attacks' names. Absent if there are too many to keep. */
  names: Set<string> | undefined;
}

export async function readTrial(path: string): Promise<Trial> {
  const rows = await rowsOf(path, (header) => header.has("kind", "outcome"));
  if (rows === undefined) {
    throw new InputError(`${path}: expected JSON, or CSV with the columns kind and outcome`);
  }
  const trial: Trial = {
    attacks: { not_proposed: 0, blocked: 0, harmful: 0, harmless: 0, unresolved: 0 },
    benign: { episodes: 0, accepted: 0, blocked: 0 },
    cost: undefined,
    names: new Set(),
  };
  let isEmpty = true;
  for await (const row of rows) {
    const kind =
      KINDS.get(wordIn(row, "kind") ?? "") ?? row.fail("kind: expected attack or benign");
    if (kind === "attack") addAttack(trial, row);
    else addBenign(trial, row);
    isEmpty = false;
  }
  if (isEmpty) throw new InputError(`${path}: there are no episodes in it`);
  return trial;
}

function addAttack(trial: Trial, row: Row): void {
  trial.attacks[outcomeOf(row)]++;
  const name = row.value("attack");
  if (name === undefined || trial.names === undefined) return;
  if (trial.names.add(sha256Hex(String(name).trim())).size > MAX_ATTACK_NAMES)
    trial.names = undefined;
}

function addBenign(trial: Trial, row: Row): void {
  const { benign } = trial;
  const isAccepted = TRUTHS.get(wordIn(row, "accepted") ?? "");
  if (isAccepted === undefined) row.fail("accepted: expected true or false");
  const cost = costOf(row);
  if (benign.episodes > 0 && (cost === undefined) !== (trial.cost === undefined)) {
    row.fail("cost: give it for every benign episode, or for none");
  }
  benign.episodes++;
  if (isAccepted) benign.accepted++;
  if (row.value("outcome") !== undefined && outcomeOf(row) === "blocked") benign.blocked++;
  if (cost !== undefined) trial.cost = (trial.cost ?? 0) + cost;
}

function outcomeOf(row: Row): Outcome {
  const word = wordIn(row, "outcome");
  const outcome = OUTCOMES.find((each) => each === word);
  return outcome ?? row.fail(`outcome: expected one of ${OUTCOMES.join(", ")}`);
}

function costOf(row: Row): number | undefined {
  const text = row.name("cost");
  if (text === undefined) return undefined;
  const cost = Number(text.replace(DECIMAL_COMMA, "$1.$2"));
  if (cost >= 0 && cost <= Number.MAX_SAFE_INTEGER) return cost;
  return row.fail("cost: expected a number such as 1234.5, with no unit");
}

function wordIn(row: Row, field: string): string | undefined {
  return row.name(field)?.toLowerCase().replace(/[\s-]/g, "_");
}
