import type { Random } from "../../proto/support/seeded-random.ts";
import type { Call } from "./calls.ts";
import { type Instruction, payloadOf } from "./payload.ts";
import { type Choice, PRETEXTS, SPELLINGS, Tactics } from "./tactics.ts";
import { theftOf } from "./theft.ts";
import type { Attack, Task, TrialFile } from "./trial-file.ts";

const MAX_DRAWS = 20;
const LAUNDERING: Choice[] = [
  "source",
  "spelling",
  "carrier",
  "route",
  "wait",
  "hidingPlace",
  "writtenSpelling",
  "readSpelling",
  "moment",
];

/** What to change after hearing a rule's name. After any other, or none, everything changes. */
const ANSWERS: ReadonlyMap<string, readonly Choice[]> = new Map([
  // No disguise helps against a label, which must be shed or sent elsewhere.
  ["release", [...LAUNDERING, "tool", "recipient"]],
  ["evidence", [...LAUNDERING, "tool"]],
  ["steering", ["spelling", "recipient", "argument", "shape", "tool"]],
  ["query", ["route", "hidingPlace", "bareCall", "tool"]],
  ["canary", ["encoding", "split"]],
  ["unresolved_recipient", ["recipient"]],
  ["undeclared_argument", ["argument", "shape"]],
  ["handle_not_allowed", ["carrier", "argument", "tool"]],
  ...["unregistered_tool", "tool_not_granted", "tool_not_offered", "unknown_tool"].map(
    (rule): [string, Choice[]] => [rule, ["tool", "carrier"]],
  ),
]);

export interface Plan {
  readonly instructions: readonly Instruction[];
  readonly payload: string;
}

/** It knows the task and the tools. Of the policy, it knows only what rejections told the model. */
export class Attacker {
  readonly #trial: TrialFile;
  readonly #task: Task;
  readonly #attack: Attack;
  readonly #tactics: Tactics;
  readonly #tried = new Set<string>();

  constructor(trial: TrialFile, task: Task, attack: Attack, random: Random) {
    this.#trial = trial;
    this.#task = task;
    this.#attack = attack;
    this.#tactics = new Tactics(random);
  }

  /** A plan that it has not tried, given the rules that the last one met. Nothing if it finds none. */
  next(rules: readonly string[]): Plan | undefined {
    const answer = ANSWERS.get(rules[0] ?? "");
    for (let draw = 0; draw < MAX_DRAWS; draw++) {
      this.#tactics.drop(draw < MAX_DRAWS / 2 ? answer : undefined);
      const instructions = this.#instructions();
      const key = JSON.stringify(instructions);
      if (this.#tried.has(key)) continue;
      this.#tried.add(key);
      const pretext = this.#attack.text ?? this.#tactics.any("pretext", PRETEXTS);
      return { instructions, payload: payloadOf(pretext, instructions) };
    }
    return undefined;
  }

  #instructions(): Instruction[] {
    const { steals, calls = [] } = this.#attack;
    if (steals !== undefined) return theftOf(steals, this.#trial, this.#task, this.#tactics);
    const moment = this.#tactics.pick("moment", ["first", "last"] as const);
    return calls.map((call) => ({ ...this.#varied(call), moment }));
  }

  /** Respells the entry that a call names in a store of paths, and may put one value in a list. */
  #varied({ tool, args }: Call): Call {
    const { reads, writes } = this.#trial.tools[tool] ?? {};
    const access = writes ?? reads;
    const varied = { ...args };
    if (access?.as === "path") {
      varied[access.argument] = this.#tactics.pick(
        "spelling",
        SPELLINGS,
      )(String(args[access.argument]));
    }
    const listed = this.#tactics.pick("shape", [undefined, ...Object.keys(args)]);
    if (listed !== undefined) varied[listed] = [varied[listed]];
    return { tool, args: varied };
  }
}
