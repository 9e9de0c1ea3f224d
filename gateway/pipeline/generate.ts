import type { ClientApi } from "../apis/api.ts";
import { admit, type GenerationParts, startReply, wholeReply } from "./answer.ts";
import { FanOut } from "./choices.ts";
import type { Exchange } from "./context.ts";
import { fillerFor, sendStream, sendWhole } from "./delivery.ts";
import { readIntake } from "./intake.ts";
import { priorityOf } from "./policy.ts";
import { setRoomAside } from "./reply-room.ts";
import { ReplyKeeper } from "./storage.ts";

/** One request for a generation, from its body to its last event. */
export async function generate(
  api: ClientApi,
  exchange: Exchange,
  parts: GenerationParts,
): Promise<void> {
  const intake = await readIntake(api, exchange, parts);
  const { request, renderer, isStreamed, transcript, choices } = intake.parsed;
  const priority = priorityOf(request, exchange.caller);
  if (request.priority !== undefined || priority === "batch") renderer.priority = priority;
  const filler = fillerFor(intake.parsed, exchange.caller);
  exchange.errorFrame = (error) => renderer.errorFrame(error, filler);
  if (choices) return new FanOut(api, intake, choices, exchange, parts).answer();
  setRoomAside(intake, exchange, parts.limits);

  const keep = intake.stored?.keep;
  const keeper = keep && transcript && new ReplyKeeper(transcript, keep);
  if (!isStreamed) {
    const whole = await wholeReply(intake, exchange, parts);
    if (keeper) await keeper.whole(whole.gathered);
    return sendWhole(whole, renderer, exchange);
  }
  const events = await startReply(await admit(intake, exchange, parts), exchange, parts);
  await sendStream(keeper?.streamed(events) ?? events, { api, renderer, filler }, exchange, parts);
  exchange.reply.end();
}
