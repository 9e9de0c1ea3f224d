import type { Hono } from "hono";
import { CLIENT_APIS, COUNTING_APIS, POOLING_APIS } from "../apis/routes.ts";
import { parseDetokenize, parseTokenize, parseTokenizerInfo } from "../apis/tokenizing.ts";
import type { Caller } from "../identity/caller.ts";
import { settleBudget } from "../pipeline/budget.ts";
import { count } from "../pipeline/count.ts";
import { generate } from "../pipeline/generate.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import { tokenize } from "../pipeline/tokenize.ts";
import { recordGeneration } from "../telemetry/record-generation.ts";
import type { Deployment } from "./deployment.ts";
import { appOf } from "./http/app.ts";
import type { NodeEnv } from "./http/node-listener.ts";
import { modelRoutes } from "./model-routes.ts";
import { prefixRoutes } from "./prefixes/routes.ts";
import { sessionRoutes } from "./session-routes.ts";
import { usageRoute } from "./usage-route.ts";

export function callerApp(deployment: Deployment): Hono<NodeEnv> {
  return appOf(callerRoutes(deployment), deployment, () => deployment.config.cors?.origins);
}

/** The routes of the callers' listener. */
export function callerRoutes(deployment: Deployment): Endpoint[] {
  const { fleet, openRequests } = deployment;
  const isReady = (): boolean => fleet.isReady && !openRequests.isDraining;
  return [
    ...promptRoutes(deployment),
    ...modelRoutes(deployment),
    ...prefixRoutes(deployment),
    ...sessionRoutes(deployment),
    usageRoute(deployment),
    ...(deployment.broker?.callerRoutes ?? []),
    statusRoute("/healthz", () => [200, "ok"]),
    statusRoute("/readyz", () => (isReady() ? [200, "ready"] : [503, "not_ready"])),
  ];
}

function promptRoutes(deployment: Deployment): Endpoint[] {
  const routeTo = (path: string, answer: Endpoint<Caller>["answer"]): Endpoint<Caller> => ({
    method: "POST",
    path,
    isLimited: true,
    authenticate: (headers) => deployment.keyring.authenticate(headers),
    answer,
    settle: (exchange) => settleBudget(exchange, deployment),
    record: (record) => recordGeneration(record, deployment),
  });
  const describeTokenizer: Endpoint<Caller>["answer"] = (exchange) => {
    const query = { body: { model: exchange.url.query("model") }, text: "", sizeBytes: 0 };
    return tokenize(parseTokenizerInfo, query, exchange, deployment);
  };
  return [
    ...Array.from([...CLIENT_APIS, ...POOLING_APIS], ([path, api]) =>
      routeTo(path, (exchange) => generate(api, exchange, deployment)),
    ),
    ...Array.from(COUNTING_APIS, ([path, api]) =>
      routeTo(path, (exchange) => count(api, exchange, deployment)),
    ),
    routeTo("/v1/tokenize", async (exchange) =>
      tokenize(parseTokenize, await exchange.readBody(), exchange, deployment),
    ),
    routeTo("/v1/detokenize", async (exchange) =>
      tokenize(parseDetokenize, await exchange.readBody(), exchange, deployment),
    ),
    { ...routeTo("/v1/tokenizer_info", describeTokenizer), method: "GET" },
  ];
}

function statusRoute(path: string, read: () => [code: number, status: string]): Endpoint {
  const answer: Endpoint["answer"] = ({ reply }) => {
    const [code, status] = read();
    reply.send(code, JSON.stringify({ status }));
  };
  return { method: "GET", path, authenticate: () => undefined, answer };
}
