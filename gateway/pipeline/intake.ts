import type { Limits } from "../../proto/config/limits.ts";
import type { ClientApi, ParsedRequest } from "../apis/api.ts";
import { nextTurn } from "../core/next-turn.ts";
import { type Dropped, repeatedBytesOf } from "../core/request.ts";
import type { Fleet } from "../fleet/fleet.ts";
import type { Offer } from "../fleet/offer.ts";
import { FlowGuard, type FlowParts } from "../guards/flow/guard.ts";
import { labelOf } from "../guards/flow/wire.ts";
import type { Label } from "../guards/labels/label.ts";
import { sessionOf } from "../guards/sessions/session-name.ts";
import { type Caller, withModelRole } from "../identity/caller.ts";
import type { Job, Placer } from "../isolation/placement.ts";
import { LARGE_BODY_BYTES } from "../limits/large-bodies.ts";
import { estimatePromptTokens, UsageMeter } from "../limits/usage-meter.ts";
import type { LeasedState } from "../state/leased-state.ts";
import type { Exchange } from "./lifecycle.ts";
import { type Allowed, applyPolicy } from "./policy.ts";

export interface IntakeParts extends FlowParts {
  readonly limits: Limits;
  readonly fleet: Pick<Fleet, "offerFor" | "fallbacksFor">;
  readonly state: Pick<LeasedState, "leased" | "current">;
  readonly placer: Placer;
}

/** A request that has been read. */
interface Asked {
  readonly parsed: ParsedRequest;
  readonly label: Label | undefined;
  readonly meter: UsageMeter;
}

/** The same, cut down to what its caller may ask of one model. */
export interface Intake extends Asked, Allowed {
  readonly offer: Offer;
  readonly caller: Caller;
  readonly dropped: Dropped;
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

  const { request } = parsed;
  const offer = fleet.offerFor(exchange.caller, request.model);
  const meter = new UsageMeter(
    estimatePromptTokens(sizeBytes + repeatedBytesOf(request), request.input),
  );
  record.meter = meter;
  return assign({ parsed, label, meter }, offer, exchange);
}

export function assign(
  { parsed, label, meter }: Asked,
  offer: Offer,
  exchange: Exchange<Caller>,
): Intake {
  const { name, model, prices } = offer;
  const caller = withModelRole(exchange.caller, model.role);
  // What one model lacks, its fallback may have.
  const dropped = new Set(parsed.dropped);
  exchange.permit.onRelease(model.retain());
  Object.assign(exchange.record, { caller, model: name, prices, dropped });

  const { request, contract } = applyPolicy(parsed.request, caller, offer, dropped);
  return { request, contract, parsed, label, offer, caller, meter, dropped };
}

/** Checks that the prompt may go to its model, and puts it in its domain. */
export async function checkAndPlace(
  { request: asked, parsed, label, offer, caller, dropped }: Intake,
  { call, record }: Exchange<Caller>,
  parts: IntakeParts,
  isCount = false,
): Promise<Job> {
  const { state, placer } = parts;
  const revocations = state.leased ?? (await state.current());
  const { headers } = call;
  const { isStreamed } = parsed;
  const guard = FlowGuard.for(
    { request: asked, caller, label, headers, isCount, isStreamed },
    parts,
  );
  record.guard = guard;
  if (guard) await guard.checkPrompt(offer.model.recipient, revocations);
  const dropsLogprobs = asked.topLogprobs !== undefined && guard?.changesLinks;
  if (dropsLogprobs) dropped.add("logprobs");
  const request = dropsLogprobs ? { ...asked, topLogprobs: undefined } : asked;
  const session = sessionOf(headers);
  record.job = placer.place(request, caller, { session, revocations, isLabelled: !!guard?.label });
  return record.job;
}
