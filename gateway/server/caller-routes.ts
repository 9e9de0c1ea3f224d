import { errorBody } from "../apis/openai/reply.ts";
import { CLIENT_APIS } from "../apis/routes.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { Caller } from "../identity/caller.ts";
import { type GenerationParts, generate } from "../pipeline/generate.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";
import type { Deployment } from "./deployment.ts";
import type { HttpRoute } from "./router.ts";

/** The routes of the callers' listener. */
export function callerRoutes(deployment: Deployment): HttpRoute[] {
  const { fleet, openRequests, decisions } = deployment;
  const created = Math.floor(Date.now() / 1000);
  const describe = (id: string): object => ({ id, object: "model", created, owned_by: "kvfence" });

  const aboutModels = (bodyFor: (caller: Caller) => object): Endpoint<Caller> => ({
    name: "/v1/models",
    authenticate: (headers) => deployment.keyring.authenticate(headers),
    answer: ({ call, caller }) => call.reply.send(200, JSON.stringify(bodyFor(caller))),
    errorBody,
    record: (record) => decisions.request(record),
  });
  const allModels = aboutModels((caller) => ({
    object: "list",
    data: fleet.namesFor(caller).map(describe),
  }));
  const oneModel = (name: string): Endpoint<Caller> =>
    aboutModels((caller) => fleet.modelFor(caller, name) && describe(name));

  const isReady = (): boolean => fleet.isReady && !openRequests.isDraining;
  return [
    ...generationRoutes(deployment),
    { method: "GET", path: "/v1/models", endpoint: allModels },
    { method: "GET", path: "/v1/models/", endpoint: oneModel },
    statusRoute("/healthz", () => [200, "ok"]),
    statusRoute("/readyz", () => (isReady() ? [200, "ready"] : [503, "not_ready"])),
  ];
}

function generationRoutes(deployment: Deployment): HttpRoute[] {
  const { limits, clock, fleet, state, placer, validation, metrics, decisions, trace, log } =
    deployment;
  const onPadding: GenerationParts["onPadding"] = (model, outcome, deadlineMs) => {
    metrics.countPadding(model, outcome);
    if (outcome !== "overrun") return;
    const fields = { model, deadlineMs: Math.round(deadlineMs) };
    log.warn(fields, "a first token overran its padding deadline");
  };
  const isTraced = trace !== undefined;
  const parts = { limits, clock, fleet, state, placer, validation, isTraced, onPadding };

  const authenticate = (headers: RequestHeaders): Promise<Caller> =>
    deployment.keyring.authenticate(headers);
  const record = (finished: RequestRecord): void => {
    metrics.countRequest(finished);
    decisions.request(finished);
    trace?.add(finished);
  };
  return Array.from(CLIENT_APIS, ([path, api]) => {
    const endpoint: Endpoint<Caller> = {
      name: path,
      isLimited: true,
      authenticate,
      answer: (exchange) => generate(api, exchange, parts),
      errorBody: api.errorBody,
      record,
    };
    return { method: "POST", path, endpoint };
  });
}

function statusRoute(path: string, read: () => [code: number, status: string]): HttpRoute {
  const answer: Endpoint["answer"] = ({ call }) => {
    const [code, status] = read();
    call.reply.send(code, JSON.stringify({ status }));
  };
  const endpoint = { name: path, authenticate: () => undefined, answer, errorBody };
  return { method: "GET", path, endpoint };
}
