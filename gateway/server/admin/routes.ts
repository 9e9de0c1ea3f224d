import { z } from "zod";
import { parseFields } from "../../apis/fields.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Exchange } from "../../pipeline/context.ts";
import type { Endpoint } from "../../pipeline/lifecycle.ts";
import type { Threads } from "../cores/threads.ts";
import type { Deployment } from "../deployment.ts";
import { requireAdminKey, requireAdminKeyOrPassword } from "./authentication.ts";
import { purge } from "./purge.ts";
import { purgeTargetSchema } from "./purge-reach.ts";
import { reopen, reopeningSchema } from "./reopen.ts";
import { acknowledge, retract, retractionSchema } from "./retract.ts";
import { statusPage } from "./status/page.ts";
import { answerUsage } from "./usage.ts";

const PAGE_HEADERS = {
  "content-type": "text/html; charset=utf-8",
  "content-security-policy": "frame-ancestors 'none'",
};

/** The operator's routes. Hit counters would tell a caller what others sent, so all need the key. */
export function adminRoutes(deployment: Deployment, threads?: Threads): Endpoint[] {
  const { metrics, decisions, histories } = deployment;
  const authenticateBy = (check: typeof requireAdminKey) => (headers: RequestHeaders) =>
    check(headers, deployment.config.admin?.key);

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
    const authenticate = authenticateBy(requireAdminKey);
    return { method: "POST", path: `/admin/${name}`, name, authenticate, answer, record };
  }

  function view(path: string, answer: Endpoint["answer"], check = requireAdminKey): Endpoint {
    return { method: "GET", path, authenticate: authenticateBy(check), answer };
  }

  const showMetrics = async ({ reply }: Exchange<unknown>): Promise<void> => {
    const text = await metrics.render(await threads?.gather("metrics"));
    reply.send(200, text, { "content-type": metrics.contentType });
  };
  const showStatus = async ({ reply }: Exchange<unknown>): Promise<void> => {
    const [facts] = await Promise.all([threads?.gather("facts"), threads?.gather("storeUsage")]);
    reply.send(200, await statusPage(deployment, facts), PAGE_HEADERS);
  };
  const showUsage = async (exchange: Exchange<unknown>): Promise<void> => {
    await threads?.gather("storeUsage");
    await answerUsage(exchange, deployment);
  };
  return [
    view("/metrics", showMetrics),
    view("/status", showStatus, requireAdminKeyOrPassword),
    view("/admin/usage", showUsage),
    action("purge", purgeTargetSchema, (target) => purge(target, deployment)),
    action("retract", retractionSchema, (target) => retract(target, deployment)),
    action("reopen", reopeningSchema, (target) => reopen(target, histories)),
    action("acknowledge", z.strictObject({}, "expected {}"), () => acknowledge(deployment)),
    ...(deployment.broker?.adminRoutes ?? []),
  ];
}
