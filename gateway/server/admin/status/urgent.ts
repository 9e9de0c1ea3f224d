import { plural } from "../../../../proto/report/numbers.ts";
import { CALENDAR } from "../../../core/calendar.ts";
import type { Deployment } from "../../deployment.ts";

/** Why callers are refused, or what is being lost. */
export function urgentIn(deployment: Deployment): string[] {
  return [...urgentOnReplicas(deployment), ...urgentInGateway(deployment)];
}

function* urgentOnReplicas({ fleet }: Deployment): Generator<string> {
  const replicas = [...fleet.models].flatMap(([model, { members }]) =>
    members.replicas.map((replica) => ({ model, replica })),
  );
  for (const { model, replica } of replicas) {
    const fault = replica.liveness?.fault;
    if (fault) {
      yield `${replica.name}, a replica of ${model}, is ${fault}, and gets requests only if no other can. Read its log, and restart it.`;
    }
    if (replica.probeState !== "leaks") continue;
    yield `${replica.name}, a replica of ${model}, let one domain hit another's prompt. It gets no private traffic. Run kvfence doctor.`;
  }
  for (const [name, { canServe }] of fleet.models)
    if (!canServe) yield `No replica of ${name} can serve.`;
}

function* urgentInGateway({ state, accounting, problems }: Deployment): Generator<string> {
  if (state.leased === undefined) yield "The state store cannot be read, so private reuse is off.";
  if (state.leased?.isInDoubt) {
    yield "Labelled requests are refused until kvfence retract --acknowledge is run.";
  }
  if (problems.keysFile) yield problems.keysFile;
  for (const limit of problems.idleLimits) {
    yield `A limit applies to no caller, so mend or remove it: ${limit}`;
  }
  if (problems.reload) yield `The last reload failed, so the old config stays: ${problems.reload}`;
  if (CALENDAR.isInDispute) {
    yield "The system clock has jumped. Usage and records keep the earlier time for up to 10 minutes.";
  }
  if (accounting?.budgets.problem) {
    yield `Budgets cannot be read, so their callers are refused: ${accounting.budgets.problem}`;
  }
  if (accounting?.ledger.isFailing) yield "Usage cannot be stored, and waits in memory.";
  if (accounting?.ledger.lostRequests) {
    yield `The usage of ${plural(accounting.ledger.lostRequests, "request")} was lost while the store was away.`;
  }
}
