import type { ServerResponse } from "node:http";
import { Hono } from "hono";
import { getPathNoStrict } from "hono/utils/url";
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
import type { BodyPermit } from "../limits/permit.ts";
import { readJsonBody } from "./http/body.ts";
import { listen } from "./http/listener.ts";
import type { NodeEnv } from "./http/node-listener.ts";

const LOOPBACK = /^(127(\.\d{1,3}){3}|::1|localhost)$/;
const NO_BUDGET: BodyPermit = {
  add: () => {},
  parseHeavy: (_signal, { onThread, build }) => onThread().then(build),
  turnToParse: () => undefined,
};
const NOT_A_SAMPLE = new GatewayError(
  "not_found",
  "Only agents' requests for a generation are noted here.",
);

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

  const app = sampleApp(limits, (request, outgoing) => {
    if (samples.length >= maxCount) return;
    console.error(`Request ${samples.push(request)} is noted.`);
    if (samples.length === maxCount) outgoing.once("close", onFull);
  });
  const listener = await listen(app, { listen: address }, limits);
  const stopped = stopRequested();
  console.error(
    `Listening on ${listener.url}. Point your agent at it with any key, and run it from at least ` +
      "two folders and home folders. Then press Ctrl-C.",
  );
  await Promise.race([full, stopped]);
  await listener.close();
  return samples;
}

function sampleApp(
  limits: Limits,
  onSample: (request: InferenceRequest, outgoing: ServerResponse) => void,
): Hono<NodeEnv> {
  const app = new Hono<NodeEnv>({ getPath: (request) => withOneVersion(getPathNoStrict(request)) });
  for (const [path, api] of CLIENT_APIS) {
    app.post(path, async (context) => {
      const { incoming, outgoing } = context.env;
      // A web page can reach loopback too, and must not choose what is learnt.
      if (incoming.headers.origin !== undefined) return context.notFound();
      const owner = { permit: NO_BUDGET, signal: new Cancellation() };
      const { body } = await readJsonBody(incoming, limits, owner);
      const { request, isStreamed, renderer } = api.parse(body, limits);
      onSample(request, outgoing);
      const [text, type] = isStreamed
        ? [REPLY.map((event) => renderer.frames(event)).join(""), "text/event-stream"]
        : [renderer.whole(REPLY), "application/json"];
      return context.body(text, 200, { "content-type": type });
    });
  }
  app.notFound(({ req }) => refusal(req.path, NOT_A_SAMPLE));
  return app.onError((thrown, { req }) => {
    const error = asGatewayError(thrown, createLogger("error"));
    console.error(`A request is refused: ${JSON.stringify(error.message)}`);
    return refusal(req.path, error);
  });
}

function refusal(path: string, error: GatewayError): Response {
  return Response.json(errorBodyAt(path, error), { status: error.status });
}
