import type { IncomingMessage, ServerResponse } from "node:http";
import type { Limits } from "../../proto/config/limits.ts";
import type { Address } from "../../proto/input/address.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { stopRequested } from "../../proto/support/stop-signal.ts";
import { CLIENT_APIS, errorBodyAt, withOneVersion } from "../apis/routes.ts";
import { Cancellation } from "../core/cancellation.ts";
import { GatewayError } from "../core/errors.ts";
import type { GenerationEvent } from "../core/events.ts";
import { asGatewayError, createLogger } from "../core/log.ts";
import type { InferenceRequest } from "../core/request.ts";
import { readJsonBody } from "./http/body.ts";
import { listen } from "./http/listener.ts";

const LOOPBACK = /^(127(\.\d{1,3}){3}|::1|localhost)$/;
const NO_BUDGET = { add: (): void => {}, turnToParse: (): undefined => undefined };

const REPLY: readonly GenerationEvent[] = [
  { kind: "text", text: "kvfence has noted this request. No model has seen it." },
  { kind: "finish", reason: "stop", usage: { promptTokens: 1, outputTokens: 1 } },
];

/** Stands in for a model until it has `maxCount` requests or is interrupted. They stay in memory. */
export async function listenForSamples(
  address: Address,
  maxCount: number,
  limits: Limits,
): Promise<InferenceRequest[]> {
  if (!LOOPBACK.test(address.host)) {
    throw new InputError("--listen checks no keys, so it takes only a loopback address");
  }
  const samples: InferenceRequest[] = [];
  let onFull = (): void => {};
  const full = new Promise<void>((resolve) => {
    onFull = resolve;
  });

  const listener = await listen(
    async (incoming, outgoing) => {
      const request = await answer(incoming, outgoing, limits);
      if (request === undefined || samples.length >= maxCount) return;
      console.error(`Request ${samples.push(request)} is noted.`);
      if (samples.length === maxCount) outgoing.once("close", onFull);
    },
    { listen: address },
    limits,
  );
  const stopped = stopRequested();
  console.error(
    `Listening on ${listener.url}. Point your agent at it with any key, and run it from at least ` +
      "two folders and home folders. Then press Ctrl-C.",
  );
  await Promise.race([full, stopped]);
  await listener.close();
  return samples;
}

async function answer(
  incoming: IncomingMessage,
  outgoing: ServerResponse,
  limits: Limits,
): Promise<InferenceRequest | undefined> {
  const path = withOneVersion(incoming.url?.replace(/\/?(\?.*)?$/, "") ?? "");
  const send = (status: number, type: string, text: string): void =>
    void outgoing.writeHead(status, { "content-type": type }).end(text);
  try {
    const api = CLIENT_APIS.get(path);
    // A web page can reach loopback too, and must not choose what is learnt.
    if (api === undefined || incoming.headers.origin !== undefined) {
      throw new GatewayError("not_found", "Only agents' requests for a generation are noted here.");
    }
    const owner = { permit: NO_BUDGET, signal: new Cancellation() };
    const { body } = await readJsonBody(incoming, limits, owner);
    const { request, isStreamed, renderer } = api.parse(body, limits);
    if (isStreamed)
      send(200, "text/event-stream", REPLY.map((event) => renderer.frames(event)).join(""));
    else send(200, "application/json", renderer.whole(REPLY));
    return request;
  } catch (thrown) {
    const error = asGatewayError(thrown, createLogger("error"));
    if (error.code !== "not_found")
      console.error(`A request is refused: ${JSON.stringify(error.message)}`);
    send(error.status, "application/json", JSON.stringify(errorBodyAt(path, error)));
    return undefined;
  }
}
