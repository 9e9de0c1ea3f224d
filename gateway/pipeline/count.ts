import { type CountingApi, readingHeaders } from "../apis/api.ts";
import { imagesIn, TOKENS_PER_IMAGE, withoutImages } from "../core/images.ts";
import type { Caller } from "../identity/caller.ts";
import { checkAndPlace, type IntakeParts, takeIn } from "./intake.ts";
import type { Exchange } from "./lifecycle.ts";

/** Has a replica tokenise a prompt. Nothing is computed, so no cache is read or written. */
export async function count(
  api: CountingApi,
  exchange: Exchange<Caller>,
  parts: IntakeParts,
): Promise<void> {
  const { call, permit } = exchange;
  const intake = await takeIn(readingHeaders(api, call.headers), exchange, parts);
  const { offer, caller, meter } = intake;
  const placed = await checkAndPlace(intake, exchange, parts, true);

  // An engine would put an image in its media cache just to measure it.
  const { input } = placed.request;
  const imageCount = input.kind === "chat" ? imagesIn(input).length : 0;
  const job = input.kind === "chat" ? placed.withInput(withoutImages(input)) : placed;
  const sender = { caller, signal: call.signal, permit, meter, onSharing: () => {} };
  const counted = await offer.model.route(job, sender).countTokens(job);

  const tokens = counted ? counted + imageCount * TOKENS_PER_IMAGE : meter.estimatedPromptTokens;
  const headers = { "kvfence-count": counted && imageCount === 0 ? "exact" : "estimate" };
  call.reply.send(200, JSON.stringify(api.countBody(tokens)), headers);
}
