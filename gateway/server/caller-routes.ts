import type { ClientApi } from "../apis/api.ts";
import { errorBody } from "../apis/openai/reply.ts";
import { CLIENT_APIS, COUNTING_APIS, POOLING_APIS } from "../apis/routes.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { Caller } from "../identity/caller.ts";
import { settleBudget } from "../pipeline/budget.ts";
import { count } from "../pipeline/count.ts";
import { generate } from "../pipeline/generate.ts";
import type { Endpoint, HttpRoute } from "../pipeline/lifecycle.ts";
import { recordGeneration } from "../telemetry/record-generation.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";
import type { Deployment } from "./deployment.ts";
import { modelRoutes } from "./model-routes.ts";

/** The routes of the callers' listener. */
export function callerRoutes(deployment: Deployment): HttpRoute[] {
  const { fleet, openRequests } = deployment;
  const isReady = (): boolean => fleet.isReady && !openRequests.isDraining;
  return [
    ...promptRoutes(deployment),
    ...modelRoutes(deployment),
    ...(deployment.broker?.callerRoutes ?? []),
    statusRoute("/healthz", () => [200, "ok"]),
    statusRoute("/readyz", () => (isReady() ? [200, "ready"] : [503, "not_ready"])),
  ];
}

function promptRoutes(deployment: Deployment): HttpRoute[] {
  const authenticate = (headers: RequestHeaders): Promise<Caller> =>
    deployment.keyring.authenticate(headers);
  const record = (finished: RequestRecord): void => recordGeneration(finished, deployment);
  const routeTo = (path: string, api: ClientApi, answer: Endpoint<Caller>["answer"]): HttpRoute => {
    const endpoint: Endpoint<Caller> = {
      name: path,
      isLimited: true,
      authenticate,
      answer,
      errorBody: api.errorBody,
      settle: (exchange) => settleBudget(exchange, deployment),
      record,
    };
    return { method: "POST", path, endpoint };
  };
  return [
    ...Array.from([...CLIENT_APIS, ...POOLING_APIS], ([path, api]) =>
      routeTo(path, api, (exchange) => generate(api, exchange, deployment)),
    ),
    ...Array.from(COUNTING_APIS, ([path, api]) =>
      routeTo(path, api, (exchange) => count(api, exchange, deployment)),
    ),
  ];
}

function statusRoute(path: string, read: () => [code: number, status: string]): HttpRoute {
  const answer: Endpoint["answer"] = ({ reply }) => {
    const [code, status] = read();
    reply.send(code, JSON.stringify({ status }));
  };
  const endpoint = { name: path, authenticate: () => undefined, answer, errorBody };
  return { method: "GET", path, endpoint };
}
