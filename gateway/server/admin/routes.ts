import { z } from "zod";
import { parseFields } from "../../apis/fields.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Exchange } from "../../pipeline/context.ts";
import type { Endpoint } from "../../pipeline/lifecycle.ts";
import { Site } from "../../pipeline/pages/site.ts";
import type { Threads } from "../cores/threads.ts";
import type { Deployment } from "../deployment.ts";
import { requireAdminKey } from "./authentication.ts";
import { purge } from "./purge.ts";
import { purgeTargetSchema } from "./purge-reach.ts";
import { reopen, reopeningSchema } from "./reopen.ts";
import { acknowledge, retract, retractionSchema } from "./retract.ts";
import type { Onsets } from "./status/onsets.ts";
import { statusPage } from "./status/page.ts";
import { answerUsage } from "./usage.ts";
import { vouch, vouchingSchema } from "./vouch.ts";

/** The operator's routes. Hit counters would tell a caller what others sent, so all need the key. */
export function adminRoutes(deployment: Deployment, onsets: Onsets, threads?: Threads): Endpoint[] {
  const { metrics, decisions, histories } = deployment;
  const authenticate = (headers: RequestHeaders): undefined =>
    requireAdminKey(headers, deployment.config.admin?.key);

  function action<Target extends object>(
    name: string,
    schema: z.ZodType<Target>,
    run: (target: Target) => object | Promise<object>,
  ): Endpoint {
    const answer: Endpoint["answer"] = async ({ readBody, note, reply }) => {
      const target = parseFields(schema, (await readBody()).body);
      note({ target });
      reply.send(200, JSON.stringify(await run(target)));
    };
    const record: Endpoint["record"] = (finished) => decisions.admin(finished);
    return { method: "POST", path: `/admin/${name}`, name, authenticate, answer, record };
  }

  function view(path: string, answer: Endpoint["answer"]): Endpoint {
    return { method: "GET", path, authenticate, answer };
  }

  const showMetrics = async ({ reply }: Exchange<unknown>): Promise<void> => {
    const text = await metrics.render(await threads?.gather("metrics"));
    reply.send(200, text, { "content-type": metrics.contentType });
  };
  const status = new Site(
    {
      name: "status",
      keyLabel: "the admin key",
      authenticate: (key) => authenticate({ authorization: `Bearer ${key}` }),
      holderOf: () => "admin",
      async home() {
        const [facts] = await Promise.all([
          threads?.gather("facts"),
          threads?.gather("storeUsage"),
        ]);
        return statusPage(deployment, onsets, facts);
      },
      opensWithoutStore: true,
    },
    deployment,
  );
  const showUsage = async (exchange: Exchange<unknown>): Promise<void> => {
    await threads?.gather("storeUsage");
    await answerUsage(exchange, deployment);
  };
  return [
    view("/metrics", showMetrics),
    ...status.routes,
    view("/admin/usage", showUsage),
    action("purge", purgeTargetSchema, (target) => purge(target, deployment)),
    action("retract", retractionSchema, (target) => retract(target, deployment)),
    action("reopen", reopeningSchema, (target) => reopen(target, histories)),
    action("acknowledge", z.strictObject({}, "expected {}"), () => acknowledge(deployment)),
    action("vouch", vouchingSchema, (target) => vouch(target, deployment)),
    ...(deployment.broker?.adminRoutes ?? []),
  ];
}
