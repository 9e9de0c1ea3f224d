import { Readable } from "node:stream";
import { Pool } from "undici";
import type { Config } from "../../../proto/config/config.ts";
import { isHttpModel, type ModelEntry } from "../../../proto/config/models.ts";
import { withOneVersion } from "../../apis/routes.ts";
import { Cancellation } from "../../core/cancellation.ts";
import { GatewayError, hungUp } from "../../core/errors.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import { createLogger } from "../../core/log.ts";
import { httpEngine } from "../../engines/http/engine.ts";
import type { Connect } from "../../engines/http/wire/client/client.ts";
import { notReady } from "../../engines/replica.ts";
import { workerEngine } from "../../engines/worker/engine.ts";
import type { EngineFactory } from "../../fleet/fleet.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Assignment } from "../../pipeline/assignment.ts";
import type { Call, Reply } from "../../pipeline/call.ts";
import { type Endpoint, serve } from "../../pipeline/lifecycle.ts";
import type { SendingParts } from "../../pipeline/sending.ts";
import { callerRoutes } from "../../server/caller-routes.ts";
import { assemble, type Deployment, dismantle } from "../../server/deployment.ts";
import { readJsonBody } from "../../server/http/body.ts";
import { MemoryStore } from "../../state/memory-store.ts";
import { newSecret } from "../../state/secret.ts";
import type { RequestRecord } from "../../telemetry/request-record.ts";
import { MemoryRecords } from "./memory-records.ts";

export interface DryRequest {
  readonly path: string;
  readonly headers: RequestHeaders;
  readonly body: Buffer;
  /** For one who would hold a token, which only its issuer could sign. */
  readonly caller?: Caller;
}

/** What the gateway made of a request, up to where an engine would have taken over. */
export interface Outcome extends Partial<RequestRecord> {
  readonly refusal?: GatewayError;
  /** Of a request for a generation, once it is admitted. */
  readonly assignment?: Assignment;
}

const NO_URL = { param: () => undefined, query: () => undefined, queries: () => undefined };

/** The gateway's own routes and pipeline, with no socket, no store and no engine at work. */
export class DryGateway {
  readonly deployment: Deployment;
  readonly #endpoints: ReadonlyMap<string, Endpoint>;
  #assignment: Assignment | undefined;

  static async open(config: Config): Promise<DryGateway> {
    // A log is read faster than it was written, so no rate runs out.
    const parts = { records: new MemoryRecords(), draw: async () => [] };
    const store = Object.assign(new MemoryStore(), parts);
    const deployment = await assemble(offline(config), createLogger("silent"), {
      engineFor,
      store,
      tracingFor: async () => undefined,
    });
    await deployment.state.start();
    for (const { members } of deployment.fleet.models.values()) {
      for (const replica of await members.discover()) replica.presumeSound?.();
    }
    return new DryGateway(deployment);
  }

  private constructor(deployment: Deployment) {
    const sendInstead: SendingParts["sendInstead"] = (assignment, sender) => async (job) => {
      this.#assignment = assignment;
      try {
        assignment.offer.model.route(job, sender);
      } catch (error) {
        if (!isForWantOfEngine(error)) throw error;
      }
      throw hungUp();
    };
    this.deployment = Object.assign(deployment, { sendInstead });
    const posted = callerRoutes(deployment).filter(({ method }) => method === "POST");
    this.#endpoints = new Map(posted.map((endpoint) => [endpoint.path, endpoint]));
  }

  /** One request at a time. */
  async take({ path, headers, body, caller }: DryRequest): Promise<Outcome> {
    const endpoint = this.#endpoints.get(path) ?? this.#endpoints.get(withOneVersion(path));
    if (endpoint === undefined) {
      return { refusal: new GatewayError("not_found", "The gateway has no such route.") };
    }
    const signal = new Cancellation();
    const incoming = Object.assign(Readable.from([body]), { headers });
    const call: Call = {
      url: NO_URL as unknown as Call["url"],
      headers,
      peerAddress: undefined,
      signal,
      reply: unheardReply(),
      readBody: (permit) => readJsonBody(incoming, this.deployment.limits, { permit, signal }),
    };
    let outcome: Outcome = {};
    const record: Endpoint["record"] = (facts) => {
      const { failure } = facts;
      const isAdmitted = failure?.code === "client_closed" || isForWantOfEngine(failure);
      outcome = {
        ...facts,
        refusal: isAdmitted ? undefined : failure,
        assignment: this.#assignment,
      };
    };
    const authenticate = caller ? () => caller : endpoint.authenticate;
    this.#assignment = undefined;
    await serve(call, { ...endpoint, authenticate, record }, this.deployment);
    return outcome;
  }

  close(): Promise<void> {
    return dismantle(this.deployment);
  }
}

function isForWantOfEngine(error: unknown): boolean {
  return (
    error instanceof GatewayError && ["model_unavailable", "engine_failed"].includes(error.code)
  );
}

/** Without whatever would write a file, look a name up, or count against a budget. */
function offline(config: Config): Config {
  const withoutDns = (entry: ModelEntry): ModelEntry =>
    "urls" in entry ? { ...entry, urls: entry.urls.map((url) => ({ ...url, dns: false })) } : entry;
  const models = Object.entries(config.models).map(([name, entry]) => [name, withoutDns(entry)]);
  return {
    ...config,
    models: Object.fromEntries(models),
    secret: newSecret(),
    state: "",
    witness: false,
    admin: undefined,
    decisionLog: undefined,
    trace: undefined,
    usage: { ...config.usage, budgets: [] },
  };
}

const nowhere: Connect = (origin) =>
  new Pool(origin, { connect: (_to, done) => done(notReady(), null) });

/** Every probe is taken to pass. A worker opens nothing until it is started. */
const engineFor: EngineFactory = (entry, name) =>
  isHttpModel(entry)
    ? httpEngine({ ...entry, verify: false, plugin: "off" }, name, nowhere)
    : workerEngine(entry);

function unheardReply(): Reply {
  const ignore = (): undefined => undefined;
  const writes = { send: ignore, stream: ignore, keepAlive: ignore, end: ignore };
  return { headers: () => ({}), hasStarted: false, backlog: undefined, ...writes };
}
