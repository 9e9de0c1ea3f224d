import type { ClientApi, Renderer } from "../apis/api.ts";
import { bucketBytesOf, obfuscated } from "../apis/obfuscation.ts";
import { readerEvents } from "../guards/reader/reader-reply.ts";
import type { Validation } from "../guards/reader/validation.ts";
import type { Caller } from "../identity/caller.ts";
import { HeldReply } from "../limits/held-reply.ts";
import { withImageFallback } from "./degrade.ts";
import { deliver } from "./delivery.ts";
import { type DispatchParts, dispatcherFor } from "./dispatch.ts";
import { checkAndPlace, type Intake, type IntakeParts, takeIn } from "./intake.ts";
import type { Exchange } from "./lifecycle.ts";
import { checkEndUser, outputToReserve } from "./policy.ts";

export interface GenerationParts extends IntakeParts, DispatchParts {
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
  const { limits, clock, validation } = parts;

  const intake = await takeIn(api, exchange, parts);
  const { model, caller, meter, contract } = intake;
  const { request: asked, dropped, isStreamed } = intake.parsed;
  const renderer = rendererFor(intake);
  exchange.errorFrame = (error) => renderer.errorFrame(error);
  checkEndUser(asked, caller);
  await permit.reserveTokens(meter, outputToReserve(asked, caller));
  const job = await checkAndPlace(intake, exchange, parts);

  const { signal, reply } = call;
  const dispatcher = dispatcherFor(model, { caller, signal, permit, meter }, record, parts);
  const send = withImageFallback(dispatcher.send, dropped);
  if (isStreamed) reply.keepAlive(dispatcher.maySend);
  const held = (): HeldReply => new HeldReply(limits, permit);
  const events = contract
    ? await readerEvents(job, contract, { caller, signal, validation, send, record })
    : await send(job);
  const { guard } = record;
  const checked = contract ? guard?.readerEvents(events) : guard?.plannerEvents(events, held());

  if (parts.isTraced) record.replyText = "";
  await deliver(
    checked ?? events,
    { reply, renderer, record, clock },
    isStreamed ? undefined : held(),
  );
}

/** A request can turn obfuscation on, but not off. */
function rendererFor({ parsed, caller }: Intake): Renderer {
  const { renderer, request, wantsObfuscation } = parsed;
  const isObfuscated = wantsObfuscation || caller.policy.obfuscation;
  return isObfuscated ? obfuscated(renderer, bucketBytesOf(request)) : renderer;
}
