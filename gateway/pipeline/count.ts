import type { CountingApi } from "../apis/api.ts";
import { imagesIn, TOKENS_PER_IMAGE, withoutImages } from "../core/images.ts";
import { assign, checkedJob, type JobParts } from "./assignment.ts";
import type { Exchange } from "./context.ts";
import { type IntakeParts, readIntake } from "./intake.ts";

/** Has a replica tokenise a prompt. Nothing is computed, so no cache is read or written. */
export async function count(
  api: CountingApi,
  exchange: Exchange,
  parts: IntakeParts & JobParts,
): Promise<void> {
  const { signal, permit, reply } = exchange;
  const assignment = assign(await readIntake(api, exchange, parts), exchange);
  const { offer, caller, meter } = assignment;
  const { job: whole } = await checkedJob(assignment, exchange, parts, true);

  // An engine would put an image in its media cache just to measure it.
  const { input } = whole.request;
  const imageCount = input.kind === "chat" ? imagesIn(input).length : 0;
  const job = input.kind === "chat" ? whole.withInput(withoutImages(input)) : whole;
  const sender = { caller, signal, permit, meter, onSharing: () => {} };
  const counted = await offer.model.route(job, sender).countTokens(job);

  const tokens = counted ? counted + imageCount * TOKENS_PER_IMAGE : meter.estimatedPromptTokens;
  const headers = { "kvfence-count": counted && imageCount === 0 ? "exact" : "estimate" };
  reply.send(200, JSON.stringify(api.countBody(tokens)), headers);
}
