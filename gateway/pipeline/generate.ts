import type { ClientApi } from "../apis/api.ts";
import { nextTurn } from "../core/next-turn.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { FlowGuard } from "../guards/flow/guard.ts";
import { labelOf } from "../guards/flow/wire.ts";
import { readerEvents } from "../guards/reader/reader-reply.ts";
import type { Validation } from "../guards/reader/validation.ts";
import { type Caller, withModelRole } from "../identity/caller.ts";
import type { Placer } from "../isolation/placement.ts";
import { HeldReply } from "../limits/held-reply.ts";
import { LARGE_BODY_BYTES } from "../limits/large-bodies.ts";
import { UsageMeter } from "../limits/usage-meter.ts";
import type { LeasedState } from "../state/leased-state.ts";
import { deliver } from "./delivery.ts";
import { type DispatchParts, dispatcherFor } from "./dispatch.ts";
import { sessionOf } from "./headers.ts";
import type { Exchange } from "./lifecycle.ts";
import { applyPolicy } from "./policy.ts";

export interface GenerationParts extends DispatchParts {
  readonly fleet: Pick<Fleet, "modelFor">;
  readonly state: Pick<LeasedState, "leased" | "current">;
  readonly placer: Placer;
  readonly validation: Validation;
  readonly isTraced: boolean;
}

/** One request for a generation, from its body to its last event. */
export async function generate(
  api: ClientApi,
  exchange: Exchange<Caller>,
  parts: GenerationParts,
): Promise<void> {
  const { call, permit, record } = exchange;
  const { limits, clock, fleet, state, placer, validation } = parts;

  const { body, sizeBytes } = await call.readBody(permit);
  // Parsing a large body was one long step, and writing it out for the engine will be another.
  if (sizeBytes > LARGE_BODY_BYTES) await nextTurn();
  const { request: asked, isStreamed, renderer } = api.parse(body, limits);
  const label = labelOf(body, call.headers, limits);
  exchange.errorFrame = (error) => renderer.errorFrame(error);

  const model = fleet.modelFor(exchange.caller, asked.model);
  const caller = withModelRole(exchange.caller, model.role);
  const meter = new UsageMeter(sizeBytes);
  permit.onRelease(model.retain());
  Object.assign(record, { caller, meter, model: asked.model });

  const { request, contract, ignoredFields } = applyPolicy(asked, caller, model.engine);
  record.ignoredFields = ignoredFields;
  await permit.reserveTokens(meter, asked.maxOutputTokens && request.maxOutputTokens);

  const revocations = state.leased ?? (await state.current());
  const guard = FlowGuard.for(label, caller, state);
  record.guard = guard;
  guard?.checkPrompt(request, model.recipient, revocations);
  const session = sessionOf(call.headers);
  const job = placer.place(request, caller, { session, revocations, isLabelled: !!label });
  record.job = job;

  const { signal, reply } = call;
  const { send, maySend } = dispatcherFor(model, { caller, signal, permit, meter }, record, parts);
  if (isStreamed) reply.keepAlive(maySend);
  const held = (): HeldReply => new HeldReply(limits, permit);
  const events = contract
    ? await readerEvents(job, contract, { caller, signal, validation, send, record })
    : await send(job);
  const checked = contract ? guard?.readerEvents(events) : guard?.plannerEvents(events, held());

  if (parts.isTraced) record.replyText = "";
  await deliver(
    checked ?? events,
    { reply, renderer, record, clock },
    isStreamed ? undefined : held(),
  );
}
