import type { ClientApi } from "../apis/api.ts";
import { errorBody } from "../apis/openai/reply.ts";
import { CLIENT_APIS, COUNTING_APIS, POOLING_APIS } from "../apis/routes.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { Caller } from "../identity/caller.ts";
import { nearMissOf } from "../isolation/near-miss.ts";
import { count } from "../pipeline/count.ts";
import { type GenerationParts, generate } from "../pipeline/generate.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";
import type { Deployment } from "./deployment.ts";
import { modelRoutes } from "./model-routes.ts";
import type { HttpRoute } from "./router.ts";

/** The routes of the callers' listener. */
export function callerRoutes(deployment: Deployment): HttpRoute[] {
  const { fleet, openRequests } = deployment;
  const isReady = (): boolean => fleet.isReady && !openRequests.isDraining;
  return [
    ...promptRoutes(deployment),
    ...modelRoutes(deployment),
    statusRoute("/healthz", () => [200, "ok"]),
    statusRoute("/readyz", () => (isReady() ? [200, "ready"] : [503, "not_ready"])),
  ];
}

function promptRoutes(deployment: Deployment): HttpRoute[] {
  const { limits, clock, random, fleet, state, placer, validation } = deployment;
  const { metrics, decisions, trace, log, accounting, sessions, endorsements } = deployment;
  const onPadding: GenerationParts["onPadding"] = (model, outcome, deadlineMs) => {
    metrics.countPadding(model, outcome);
    if (outcome !== "overrun") return;
    const fields = { model, deadlineMs: Math.round(deadlineMs) };
    log.warn(fields, "a first token overran its padding deadline");
  };
  const isTraced = trace !== undefined;
  const parts = {
    limits,
    clock,
    random,
    fleet,
    state,
    sessions,
    endorsements,
    placer,
    validation,
    isTraced,
    onPadding,
    accounting,
  };

  const authenticate = (headers: RequestHeaders): Promise<Caller> =>
    deployment.keyring.authenticate(headers);
  const record = (finished: RequestRecord): void => {
    const { caller, model, meter, prices } = finished;
    if (caller && model && meter?.attempts)
      accounting?.charge(caller, model, meter.billedTokens, prices);
    finished.nearMiss = finished.job && nearMissOf(finished.job, placer.prompts);
    metrics.countRequest(finished);
    decisions.request(finished);
    trace?.add(finished);
  };
  const routeTo = (path: string, api: ClientApi, answer: Endpoint<Caller>["answer"]): HttpRoute => {
    const endpoint: Endpoint<Caller> = {
      name: path,
      isLimited: true,
      authenticate,
      answer,
      errorBody: api.errorBody,
      record,
    };
    return { method: "POST", path, endpoint };
  };
  return [
    ...Array.from([...CLIENT_APIS, ...POOLING_APIS], ([path, api]) =>
      routeTo(path, api, (exchange) => generate(api, exchange, parts)),
    ),
    ...Array.from(COUNTING_APIS, ([path, api]) =>
      routeTo(path, api, (exchange) => count(api, exchange, parts)),
    ),
  ];
}

function statusRoute(path: string, read: () => [code: number, status: string]): HttpRoute {
  const answer: Endpoint["answer"] = ({ call }) => {
    const [code, status] = read();
    call.reply.send(code, JSON.stringify({ status }));
  };
  const endpoint = { name: path, authenticate: () => undefined, answer, errorBody };
  return { method: "GET", path, endpoint };
}
