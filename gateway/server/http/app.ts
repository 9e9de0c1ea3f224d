import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono } from "hono";
import { getPathNoStrict } from "hono/utils/url";
import type { Limits } from "../../../proto/config/limits.ts";
import { withOneVersion } from "../../apis/routes.ts";
import { Cancellation } from "../../core/cancellation.ts";
import { GatewayError } from "../../core/errors.ts";
import { nextTurn } from "../../core/next-turn.ts";
import type { Call } from "../../pipeline/call.ts";
import { type Endpoint, type LifecycleParts, serve } from "../../pipeline/lifecycle.ts";
import { readFormBody, readJsonBody } from "./body.ts";
import { allowReading, type CorsOrigins, preflight } from "./cors.ts";
import type { NodeEnv } from "./node-listener.ts";
import type { OpenRequests } from "./open-requests.ts";
import { ReplyWriter } from "./reply-writer.ts";

export interface AppParts extends LifecycleParts {
  readonly limits: Limits;
  readonly openRequests: OpenRequests;
}

/** Routes one listener's requests. Even a refusal of the route goes through the lifecycle. */
export function appOf(
  endpoints: readonly Endpoint[],
  parts: AppParts,
  corsOrigins: CorsOrigins = () => undefined,
): Hono<NodeEnv> {
  const { limits, openRequests } = parts;
  const plain = endpoints.filter(({ path }) => !path.includes(":"));
  const methods = new Map(plain.map(({ path, method }) => [path, method]));
  const app = new Hono<NodeEnv>({
    getPath(request) {
      const sent = getPathNoStrict(request);
      return methods.has(sent) ? sent : withOneVersion(sent);
    },
  });

  // Replies go straight to Node's response. Hono's streams hide write errors and a slow reader.
  function handle(
    { req, env: { incoming, outgoing } }: Context<NodeEnv>,
    endpoint: Endpoint,
  ): Response {
    allowReading(corsOrigins(), incoming, outgoing);
    const signal = endpoint.isLimited ? openRequests.track(outgoing) : new Cancellation();
    const read = endpoint.takesForm ? readFormBody : readJsonBody;
    const call: Call = {
      url: req,
      headers: incoming.headers,
      peerAddress: incoming.socket.remoteAddress,
      signal,
      reply: new ReplyWriter(outgoing, limits, openRequests),
      readBody: (permit) => read(incoming, limits, { permit, signal }),
    };
    void nextTurn().then(() => serve(call, endpoint, parts));
    return RESPONSE_ALREADY_SENT;
  }

  app.options("*", preflight(corsOrigins));
  for (const endpoint of endpoints) {
    app.on(endpoint.method, endpoint.path, (context) => handle(context, endpoint));
  }
  return app.notFound((context) => handle(context, refusing(context.req.path, methods)));
}

function refusing(path: string, methods: ReadonlyMap<string, string>): Endpoint {
  const allow = methods.get(path);
  const error = allow
    ? new GatewayError("method_not_allowed", `Use ${allow} here.`, { allow })
    : new GatewayError("not_found", `The routes are: ${[...methods.keys()].join(", ")}.`);
  return {
    method: "GET",
    path,
    authenticate: () => undefined,
    answer: () => Promise.reject(error),
  };
}
