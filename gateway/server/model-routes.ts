import type { Model } from "../fleet/model.ts";
import type { Caller } from "../identity/caller.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import type { Deployment } from "./deployment.ts";

/** `/v1/models`. Each reply has the fields of both OpenAI's and Anthropic's. */
export function modelRoutes(deployment: Deployment): Endpoint[] {
  const { fleet, decisions } = deployment;
  const startedAt = new Date();
  const describe = (caller: Caller, id: string): object => ({
    id,
    object: "model",
    created: Math.floor(startedAt.getTime() / 1000),
    owned_by: "kvfence",
    type: "model",
    display_name: id,
    created_at: startedAt.toISOString(),
    lifecycle: "active",
    ...{ capabilities: null, deprecated_at: null, retires_at: null, line: null },
    ...limitsOf(fleet.offerFor(caller, id).model, caller),
  });

  const describeAll = ({ caller }: Exchange): object => {
    const names = fleet.namesFor(caller);
    const page = { has_more: false, first_id: names[0] ?? null, last_id: names.at(-1) ?? null };
    return { object: "list", data: names.map((name) => describe(caller, name)), ...page };
  };

  const route = (path: string, bodyFor: (exchange: Exchange) => object): Endpoint<Caller> => ({
    method: "GET",
    path,
    name: "/v1/models",
    authenticate: (headers) => deployment.keyring.authenticate(headers),
    answer: (exchange) => exchange.reply.send(200, JSON.stringify(bodyFor(exchange))),
    record: (record) => decisions.request(record),
  });
  return [
    route("/v1/models", describeAll),
    route("/v1/models/:name{[^]+}", ({ caller, url }) => describe(caller, url.param("name") ?? "")),
  ];
}

/** Clients look for the context's length under OpenRouter's, vLLM's or Anthropic's name. */
function limitsOf({ contextTokens }: Model, { policy }: Caller): object {
  const length = contextTokens ?? null;
  return {
    context_length: length,
    max_model_len: length,
    max_input_tokens: length,
    max_tokens: policy.maxOutputTokens ?? length,
  };
}
