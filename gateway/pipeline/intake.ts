import type { Limits } from "../../proto/config/limits.ts";
import type { ClientApi, ParsedRequest } from "../apis/api.ts";
import { withHeaderNames } from "../apis/caller-names.ts";
import { repeatedBytesOf } from "../core/request.ts";
import type { Fleet } from "../fleet/fleet.ts";
import type { Offer } from "../fleet/offer.ts";
import { labelOf, opensSession } from "../guards/flow/wire.ts";
import type { Label } from "../guards/labels/label.ts";
import { estimatePromptTokens, UsageMeter } from "../limits/usage-meter.ts";
import type { JsonBody } from "./call.ts";
import type { Exchange, RequestContext } from "./context.ts";
import type { ResponseStorage, StoredTurn } from "./storage.ts";

export interface IntakeParts {
  readonly limits: Limits;
  readonly fleet: Pick<Fleet, "offerFor" | "fallbacksFor">;
  readonly responses?: ResponseStorage;
}

/** A request as its caller wrote it, and the model that it asks for. */
export interface Intake {
  readonly parsed: ParsedRequest;
  readonly label: Label | undefined;
  readonly isNewSession?: boolean;
  readonly offer: Offer;
  readonly meter: UsageMeter;
  readonly stored?: StoredTurn;
}

/** The first step of every request that has a prompt, whether it is to be answered or counted. */
export async function readIntake(
  api: Pick<ClientApi, "parse" | "textPlaces" | "storesTurns">,
  exchange: Exchange,
  parts: IntakeParts,
): Promise<Intake> {
  const sent = await exchange.readBody();
  const storage = api.storesTurns ? parts.responses : undefined;
  const source = storage ? withRawTexts(sent, api) : sent;
  const stored = storage && (await storage.open(source, exchange));
  const body = stored?.json ?? source;
  const { permit, signal } = exchange;
  const turn = permit.turnToParse(body.sizeBytes, signal);
  if (turn === undefined) return intakeOf(api, body, exchange, parts, stored);
  // Checking a heavy body's fields is one long step, and writing it out for the engine is another.
  await turn;
  const intake = intakeOf(api, body, exchange, parts, stored);
  await permit.turnToParse(body.sizeBytes, signal);
  return intake;
}

export function intakeOf(
  api: Pick<ClientApi, "parse" | "textPlaces">,
  json: JsonBody,
  { caller, headers }: RequestContext,
  { limits, fleet }: IntakeParts,
  stored?: StoredTurn,
): Intake {
  const source = withRawTexts(json, api);
  const { body, sizeBytes } = source;
  const fromBody = api.parse(body, limits, source);
  const request = withHeaderNames(fromBody.request, headers);
  return {
    parsed: request === fromBody.request ? fromBody : { ...fromBody, request },
    label: labelOf(body, headers, limits),
    isNewSession: opensSession(body, headers),
    offer: fleet.offerFor(caller, request.model),
    meter: new UsageMeter(
      estimatePromptTokens(sizeBytes + repeatedBytesOf(request), request.input),
    ),
    stored,
  };
}

function withRawTexts(json: JsonBody, { textPlaces }: Pick<ClientApi, "textPlaces">): JsonBody {
  return (textPlaces && json.keeping?.(textPlaces)) ?? json;
}
