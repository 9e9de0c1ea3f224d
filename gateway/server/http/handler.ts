import type { RequestListener } from "node:http";
import type { Limits } from "../../../proto/config/limits.ts";
import { Cancellation } from "../../core/cancellation.ts";
import { nextTurn } from "../../core/next-turn.ts";
import type { Call } from "../../pipeline/call.ts";
import { type LifecycleParts, serve } from "../../pipeline/lifecycle.ts";
import type { Router } from "../router.ts";
import { readJsonBody } from "./body.ts";
import { applyCors } from "./cors.ts";
import type { OpenRequests } from "./open-requests.ts";
import { ReplyWriter } from "./reply-writer.ts";

export interface HandlerParts extends LifecycleParts {
  readonly limits: Limits;
  readonly openRequests: OpenRequests;
  readonly corsOrigins?: () => readonly string[] | undefined;
}

/** The one way in: turns Node's request and response into a call, and serves that. */
export function handlerOf(router: Router, parts: HandlerParts): RequestListener {
  const { limits, openRequests } = parts;
  return (incoming, outgoing) => {
    const origins = parts.corsOrigins?.();
    if (origins !== undefined && applyCors(origins, incoming, outgoing)) return;
    const endpoint = router(incoming.method ?? "", incoming.url ?? "");
    const signal = endpoint.isLimited ? openRequests.track(outgoing) : new Cancellation();
    const call: Call = {
      url: incoming.url ?? "",
      headers: incoming.headers,
      peerAddress: incoming.socket.remoteAddress,
      signal,
      reply: new ReplyWriter(outgoing, limits, openRequests),
      readBody: (permit) => readJsonBody(incoming, limits, { permit, signal }),
    };
    void nextTurn().then(() => serve(call, endpoint, parts));
  };
}
