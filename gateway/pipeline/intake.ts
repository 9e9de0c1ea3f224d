import type { Limits } from "../../proto/config/limits.ts";
import type { ClientApi, ParsedRequest } from "../apis/api.ts";
import { nextTurn } from "../core/next-turn.ts";
import type { Fleet } from "../fleet/fleet.ts";
import type { Model } from "../fleet/model.ts";
import { FlowGuard } from "../guards/flow/guard.ts";
import { labelOf } from "../guards/flow/wire.ts";
import type { Label } from "../guards/labels/label.ts";
import { type Caller, withModelRole } from "../identity/caller.ts";
import type { Job, Placer } from "../isolation/placement.ts";
import { LARGE_BODY_BYTES } from "../limits/large-bodies.ts";
import { estimatePromptTokens, UsageMeter } from "../limits/usage-meter.ts";
import type { LeasedState } from "../state/leased-state.ts";
import { sessionOf } from "./headers.ts";
import type { Exchange } from "./lifecycle.ts";
import { type Allowed, applyPolicy } from "./policy.ts";

export interface IntakeParts {
  readonly limits: Limits;
  readonly fleet: Pick<Fleet, "modelFor">;
  readonly state: Pick<LeasedState, "leased" | "current">;
  readonly placer: Placer;
}

/** A request that has been read, and cut down to what its caller may ask of its model. */
export interface Intake extends Allowed {
  readonly parsed: ParsedRequest;
  readonly label: Label | undefined;
  readonly model: Model;
  readonly caller: Caller;
  readonly meter: UsageMeter;
}

/** The first steps of every request that has a prompt, whether it is to be answered or counted. */
export async function takeIn(
  api: ClientApi,
  exchange: Exchange<Caller>,
  { limits, fleet }: IntakeParts,
): Promise<Intake> {
  const { call, permit, record } = exchange;
  const { body, text, sizeBytes } = await call.readBody(permit);
  // Parsing a large body was one long step, and writing it out for the engine will be another.
  if (sizeBytes > LARGE_BODY_BYTES) await nextTurn();
  const parsed = api.parse(body, limits, text);
  const label = labelOf(body, call.headers, limits);

  const model = fleet.modelFor(exchange.caller, parsed.request.model);
  const caller = withModelRole(exchange.caller, model.role);
  const meter = new UsageMeter(estimatePromptTokens(sizeBytes, parsed.request.input));
  permit.onRelease(model.retain());
  Object.assign(record, { caller, meter, model: model.name, dropped: parsed.dropped });

  const { request, contract } = applyPolicy(parsed.request, caller, model, parsed.dropped);
  return { request, contract, parsed, label, model, caller, meter };
}

/** Checks that the prompt may go to its model, and puts it in its domain. */
export async function checkAndPlace(
  { request, label, model, caller }: Intake,
  { call, record }: Exchange<Caller>,
  { state, placer }: IntakeParts,
): Promise<Job> {
  const revocations = state.leased ?? (await state.current());
  record.guard = FlowGuard.for(label, caller, state);
  record.guard?.checkPrompt(request, model.recipient, revocations);
  const session = sessionOf(call.headers);
  record.job = placer.place(request, caller, { session, revocations, isLabelled: !!label });
  return record.job;
}
