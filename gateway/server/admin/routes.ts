import { z } from "zod";
import { carriesToken } from "../../../proto/support/bearer-token.ts";
import { parseFields } from "../../apis/fields.ts";
import { errorBody } from "../../apis/openai/reply.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Endpoint } from "../../pipeline/lifecycle.ts";
import type { Deployment } from "../deployment.ts";
import type { HttpRoute } from "../router.ts";
import { purge } from "./purge.ts";
import { purgeTargetSchema } from "./purge-reach.ts";
import { reopen, reopeningSchema } from "./reopen.ts";
import { acknowledge, retract, retractionSchema } from "./retract.ts";

/** The operator's routes. Hit counters would tell a caller what others sent, so all need the key. */
export function adminRoutes(deployment: Deployment): HttpRoute[] {
  const { metrics, decisions, histories } = deployment;
  const authenticate = ({ authorization }: RequestHeaders): undefined => {
    const { adminKey } = deployment;
    if (adminKey !== undefined && carriesToken(authorization?.toString(), adminKey)) return;
    throw new GatewayError("invalid_api_key", "Send the admin key as Authorization: Bearer <key>.");
  };

  function action<Target extends object>(
    name: string,
    schema: z.ZodType<Target>,
    run: (target: Target) => object | Promise<object>,
  ): HttpRoute {
    const answer: Endpoint["answer"] = async ({ call, permit, record }) => {
      const target = parseFields(schema, (await call.readBody(permit)).body);
      record.target = target;
      call.reply.send(200, JSON.stringify(await run(target)));
    };
    const record: Endpoint["record"] = (finished) => decisions.admin(finished);
    const endpoint = { name, authenticate, answer, errorBody, record };
    return { method: "POST", path: `/admin/${name}`, endpoint };
  }

  const scrape: Endpoint["answer"] = async ({ call }) =>
    call.reply.send(200, await metrics.render(), { "content-type": metrics.contentType });
  const endpoint = { name: "/metrics", authenticate, answer: scrape, errorBody };
  return [
    { method: "GET", path: "/metrics", endpoint },
    action("purge", purgeTargetSchema, (target) => purge(target, deployment)),
    action("retract", retractionSchema, (target) => retract(target, deployment)),
    action("reopen", reopeningSchema, (target) => reopen(target, histories)),
    action("acknowledge", z.strictObject({}, "expected {}"), () => acknowledge(deployment)),
  ];
}
