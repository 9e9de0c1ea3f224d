import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { invalid } from "../../apis/fields.ts";
import { parsePrefix } from "../../apis/openai/prefix-request.ts";
import { GatewayError } from "../../core/errors.ts";
import { covers, UNRESTRICTED } from "../../guards/labels/label.ts";
import { type Caller, withModelRole } from "../../identity/caller.ts";
import { traceOf } from "../../identity/successors.ts";
import { confinesOf, holderOf } from "../../isolation/prefixes/audiences.ts";
import { assign, checkedJob } from "../../pipeline/assignment.ts";
import { reserveBudget, settleBudget } from "../../pipeline/budget.ts";
import type { Exchange } from "../../pipeline/context.ts";
import { readIntake } from "../../pipeline/intake.ts";
import type { Endpoint } from "../../pipeline/lifecycle.ts";
import type { Deployment } from "../deployment.ts";
import { type Outcome, Registrar } from "./registrar.ts";
import type { Registered } from "./registry.ts";
import { checkMayRegister } from "./standing.ts";

const PATH = "/v1/prefixes";
const NAME = /^[A-Za-z0-9][\w.:@-]{0,127}$/;

/** `/v1/prefixes`, where an application manages its own. */
export function prefixRoutes(deployment: Deployment): Endpoint[] {
  const registrar = new Registrar(deployment);
  const route = (
    method: Endpoint["method"],
    path: string,
    bodyFor: (exchange: Exchange) => Promise<object>,
  ): Endpoint<Caller> => ({
    method,
    path,
    name: PATH,
    isLimited: true,
    authenticate: (headers) => deployment.keyring.authenticate(headers),
    answer: async (exchange) => {
      checkMayRegister(exchange.caller);
      exchange.reply.send(200, JSON.stringify(await bodyFor(exchange)));
    },
    settle: (exchange) => settleBudget(exchange, deployment),
    record: (record) => deployment.decisions.request(record),
  });

  return [
    route("GET", PATH, async ({ caller }) => {
      const data = (await registrar.list(caller)).map((each) => describe(each, deployment));
      return { object: "list", data };
    }),
    route("GET", `${PATH}/:name`, async (exchange) => {
      const name = nameIn(exchange);
      const registered = await registrar.find(exchange.caller, name);
      if (registered === undefined) throw noSuchPrefix();
      return { ...describe(registered, deployment), name };
    }),
    route("PUT", `${PATH}/:name`, async (exchange) => {
      const { registered, computedTokens } = await register(exchange, registrar, deployment);
      return { ...describe(registered, deployment), computed_tokens: computedTokens };
    }),
    route("DELETE", `${PATH}/:name`, async (exchange) => {
      const name = nameIn(exchange);
      if (!(await registrar.remove(exchange.caller, name))) throw noSuchPrefix();
      return { object: "prefix", name, deleted: true };
    }),
  ];
}

async function register(
  exchange: Exchange,
  registrar: Registrar,
  deployment: Deployment,
): Promise<Outcome> {
  const { caller, permit, signal } = exchange;
  const name = nameIn(exchange);
  const intake = await readIntake({ parse: parsePrefix }, exchange, deployment);
  checkMayRegister(withModelRole(caller, intake.offer.model.role));
  const assignment = assign(intake, exchange);
  const { guard } = await checkedJob(assignment, exchange, deployment, true);
  const labels = [assignment.label, guard?.label];
  if (labels.some((label) => label !== undefined && !covers(UNRESTRICTED, label))) {
    const message = "Labelled text cannot be a prefix, since its readers would get no label.";
    throw new GatewayError("flow_refused", message, { rule: "labelled_prefix" });
  }

  const { request, offer, meter } = assignment;
  const registration = {
    name,
    model: offer.name,
    input: request.input,
    digest: sha256Hex(JSON.stringify(request.input)),
    reach: caller.policy.prefixes === "tenant" ? "tenant" : "key",
    by: traceOf(caller),
    holder: holderOf(caller),
    confines: confinesOf(caller),
  } as const;
  const reserve = async (): Promise<void> => {
    const warmup = { ...assignment, request: { ...request, maxOutputTokens: 1 } };
    await reserveBudget(warmup, exchange, deployment);
    await permit.reserveTokens(meter, 1);
  };
  const hangUp = new AbortController();
  signal.throwIfAborted();
  signal.addEventListener("abort", () => hangUp.abort(signal.reason));
  return registrar.put(caller, registration, reserve, hangUp.signal);
}

function describe({ entry, registration, standing }: Registered, { fleet }: Deployment): object {
  const state =
    typeof standing === "object"
      ? fleet.prefixes.stateOf(standing.prefix)
      : { sharedTokens: 0, warmReplicas: 0, replicas: 0, problem: standing };
  const isWarm = state.warmReplicas > 0 && state.warmReplicas === state.replicas;
  return {
    object: "prefix",
    name: registration?.name ?? null,
    model: registration?.model ?? null,
    audience: entry.stored.reach,
    status: typeof standing === "string" ? "suspended" : isWarm ? "warm" : "warming",
    problem: state.problem ?? null,
    shared_tokens: state.sharedTokens,
    warm_replicas: state.warmReplicas,
    replicas: state.replicas,
    bytes: entry.stored.sizeBytes,
    created: Math.floor(entry.stored.createdAtMs / 1000),
  };
}

function nameIn({ url }: Exchange): string {
  const name = url.param("name") ?? "";
  if (NAME.test(name)) return name;
  throw invalid("name", "expected a letter or digit, then up to 127 more or any of . _ - : @");
}

function noSuchPrefix(): GatewayError {
  return new GatewayError("not_found", "This caller has no prefix of this name.");
}
