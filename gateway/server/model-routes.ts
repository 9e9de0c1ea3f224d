import { errorBody } from "../apis/openai/reply.ts";
import type { Model } from "../fleet/model.ts";
import type { Caller } from "../identity/caller.ts";
import type { Endpoint, HttpRoute } from "../pipeline/lifecycle.ts";
import type { Deployment } from "./deployment.ts";

/** `/v1/models`. Each reply has the fields of both OpenAI's and Anthropic's. */
export function modelRoutes(deployment: Deployment): HttpRoute[] {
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

  const endpointFor = (bodyFor: (caller: Caller) => object): Endpoint<Caller> => ({
    name: "/v1/models",
    authenticate: (headers) => deployment.keyring.authenticate(headers),
    answer: ({ reply, caller }) => reply.send(200, JSON.stringify(bodyFor(caller))),
    errorBody,
    record: (record) => decisions.request(record),
  });
  const allModels = endpointFor((caller) => {
    const names = fleet.namesFor(caller);
    const page = { has_more: false, first_id: names[0] ?? null, last_id: names.at(-1) ?? null };
    return { object: "list", data: names.map((name) => describe(caller, name)), ...page };
  });
  const oneModel = (name: string): Endpoint<Caller> =>
    endpointFor((caller) => describe(caller, name));

  return [
    { method: "GET", path: "/v1/models", endpoint: allModels },
    { method: "GET", path: "/v1/models/", endpoint: oneModel },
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
