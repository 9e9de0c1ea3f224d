import type { TokenizingParser } from "../apis/tokenizing.ts";
import { GatewayError } from "../core/errors.ts";
import type { Fleet } from "../fleet/fleet.ts";
import type { Caller } from "../identity/caller.ts";
import { UsageMeter } from "../limits/usage-meter.ts";
import { assign, checkedJob, type JobParts } from "./assignment.ts";
import type { JsonBody } from "./call.ts";
import type { Exchange } from "./context.ts";
import { type IntakeParts, intakeOf } from "./intake.ts";

/** SGLang tokenizes on the thread that serves all of its requests. */
const MAX_BODY_BYTES = 1024 * 1024;

export interface TokenizingParts extends IntakeParts, JobParts {
  readonly fleet: IntakeParts["fleet"] & Pick<Fleet, "namesFor">;
}

/** No model runs, so there is no attempt to charge for, and a quota keeps what was set aside. */
class FlatMeter extends UsageMeter {
  override chargeFor(reservedTokens: number): number {
    return reservedTokens;
  }
}

/** Asks the tokenizer of a replica that may have this caller's text. No cache is read or written. */
export async function tokenize(
  parse: TokenizingParser,
  { body, text, sizeBytes }: JsonBody,
  exchange: Exchange,
  parts: TokenizingParts,
): Promise<void> {
  const { signal, permit, reply } = exchange;
  if (sizeBytes > MAX_BODY_BYTES) {
    throw new GatewayError("body_too_large", `This route takes at most ${MAX_BODY_BYTES} bytes.`);
  }
  const named = { ...body, model: body.model ?? onlyModelOf(exchange.caller, parts) };
  const intake = intakeOf({ parse }, { body: named, text, sizeBytes }, exchange, parts);
  const assignment = assign(intake, exchange);
  const { offer, caller, meter, request } = assignment;
  const { endUsers } = request.narrowing;
  await permit.reserveTokens(new FlatMeter(meter.estimatedPromptTokens), 0, endUsers);
  const { job } = await checkedJob(assignment, exchange, parts, true);

  const sender = { caller, signal, permit, meter, onSharing: () => {} };
  const answer = await offer.model.route(job, sender).tokenize(job);
  const max_model_len = "tokens" in answer ? (offer.model.contextTokens ?? null) : undefined;
  reply.send(200, JSON.stringify({ ...answer, max_model_len }));
}

/** An engine has one tokenizer, so clients of these routes seldom name a model. */
function onlyModelOf(caller: Caller, { fleet }: TokenizingParts): string {
  const offers = fleet.namesFor(caller).map((name) => fleet.offerFor(caller, name));
  const [first, ...others] = offers.filter(({ model }) => model.task === "generate");
  if (first && others.every(({ base }) => base === first.base)) return first.name;
  throw new GatewayError(
    "invalid_request",
    "Name the model. If this client cannot, give its key a policy whose models lists only one.",
    { param: "model" },
  );
}
